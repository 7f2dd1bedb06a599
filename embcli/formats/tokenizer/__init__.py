"""Vocabularies that can also split text: tokenizer.json and SentencePiece."""
