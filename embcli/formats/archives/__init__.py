"""Recognise archives, and read the zip files that are a table format themselves."""
