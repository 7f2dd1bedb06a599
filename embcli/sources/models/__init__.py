"""A model's folder: its weights, its settings, its tokenizer, and which tensor is which."""
