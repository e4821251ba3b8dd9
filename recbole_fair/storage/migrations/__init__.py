"""In-memory conversion of files in older formats to the current one. Nothing here writes a file."""
