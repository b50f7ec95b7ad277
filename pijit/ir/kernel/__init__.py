"""What a `kernel` op computes: loop nests and the expressions inside them."""
