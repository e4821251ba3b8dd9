"""Filters for any recommender's vectors: fitting, export and use."""
