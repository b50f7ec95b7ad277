"""What capture needs for derivatives: primitives, pytrees and decompositions."""
