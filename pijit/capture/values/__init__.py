"""Abstract values: their nodes and facts, and how they are held, boxed and stored."""
