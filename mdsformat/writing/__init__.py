"""Writing, merging and checking datasets."""
