"""The built-in metrics. Each class here that has a `name` is discovered automatically."""
