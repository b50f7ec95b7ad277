"""Known-pure external calls: library functions that native code calls, with no graph break."""
