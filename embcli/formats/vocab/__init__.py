"""Files that list tokens."""
