"""Data sets for training: their sources, and how they are loaded."""
