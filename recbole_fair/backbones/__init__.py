"""One file per base model."""
