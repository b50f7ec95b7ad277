"""What compiled code needs while it runs: the C extension, guards, the LLVM engine, the cache."""
