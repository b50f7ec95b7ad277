"""Which values need a derivative, and what calls and writes may do to them."""
