"""Performs a plan's tasks, on threads or on a Dask cluster."""
