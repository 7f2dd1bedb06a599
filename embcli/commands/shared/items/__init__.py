"""What to look up: IDs, tokens, sentences or vectors, as Python values or as written text."""
