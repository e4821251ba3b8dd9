"""`sweep` and `compare`: many runs, on Ray."""
