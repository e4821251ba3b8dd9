"""Output directories, checkpoints and the migration of earlier formats."""
