"""Data sets in the form that RecBole's built-in models read."""
