"""What all text formats share: encodings, lines, numbers, and telling one format from another."""
