"""Items, from arguments and from standard input."""
