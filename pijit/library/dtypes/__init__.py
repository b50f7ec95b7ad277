"""Arithmetic on the dtypes that the IR lacks, written over the integers that hold their bits."""
