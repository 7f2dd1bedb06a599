"""Python objects as sources: arrays, tensors, modules, and vocabularies of several kinds."""
