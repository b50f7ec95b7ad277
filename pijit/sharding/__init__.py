"""Runs a function that was decorated with `parallel=`, on threads or on a Dask cluster."""
