"""Stand-ins for Python functions of NumPy and SciPy, which `capture/calls/stand_ins.py` lists.

Each has its original's parameters, and gets the original as `_own`, for the forms that it does not
cover and for every error. None imports SciPy.
"""
