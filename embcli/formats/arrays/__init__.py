"""numpy's files, and the array layouts that they share with torch's."""
