"""Presents results. Knows no model."""
