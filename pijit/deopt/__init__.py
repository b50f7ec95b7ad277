"""Deoptimisation: rebuilds the frames that native code was running, for CPython to go on with."""
