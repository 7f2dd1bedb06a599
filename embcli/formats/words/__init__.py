"""Word vectors as word2vec, GloVe and fastText's .vec write them."""
