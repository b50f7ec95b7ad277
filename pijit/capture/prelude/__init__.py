"""Builtins that loop, written as plain Python for capture to inline.

Where the builtin would raise, these call it, so that the error is its own. After a side exit they
also run in CPython, and the trampoline takes them out of tracebacks: it looks for the name
`HIDES_ITS_FRAMES` in each module. Capture knows them by the name `__pijit_prelude__`.
"""
