"""RecBole's own models as base models."""
