"""What capture needs for derivatives: primitives, pytrees, and calls of decompositions."""
