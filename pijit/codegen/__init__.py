"""Turns a graph into LLVM IR."""
