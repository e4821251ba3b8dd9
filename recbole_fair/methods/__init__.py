"""One file per fairness method."""
