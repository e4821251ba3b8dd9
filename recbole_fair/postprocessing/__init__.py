"""Fixes that are fitted on plain arrays, and the rule that chooses how strong any fix is."""
