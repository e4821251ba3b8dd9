"""Published data sets: where they are, and one converter for each."""
