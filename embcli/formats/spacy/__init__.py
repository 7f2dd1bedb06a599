"""The word vectors of a spaCy pipeline."""
