"""A model as it scores, and the evidence that it gives on a split of its data."""
