"""The trainer, and how it chooses an epoch."""
