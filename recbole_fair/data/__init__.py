"""The core data types: ids, groups, item lists, rows and splits."""
