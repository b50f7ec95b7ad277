"""Items of sequences, mappings and iterators, whether virtual, native or real."""
