"""Objects that wrap an array: dates, records, float16, mapped files, and pandas' tables.

Capture imports this package only when it meets one of them.
"""
