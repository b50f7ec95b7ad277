"""The public functions. Users reach them as attributes of `pijit`."""
