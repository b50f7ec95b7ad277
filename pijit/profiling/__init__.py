"""What running a function has taught about it, and the speculations that rest on that."""
