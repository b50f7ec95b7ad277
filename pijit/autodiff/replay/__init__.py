"""Running a derivative again, since CPython cannot take over from one."""
