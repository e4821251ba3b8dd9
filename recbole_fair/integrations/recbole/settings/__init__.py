"""RecBole's models and options, read without importing RecBole or torch."""
