"""Objects that wrap an array: dates, records, float16, mapped files, pandas' and xarray's.

Capture imports this package only when it meets one of them.
"""
