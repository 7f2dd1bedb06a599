"""Change a model's vocabulary without loading the model.

`planning` turns a `Request` into a `Plan`. The weights, the tokenizer and the settings each carry
that plan out, and `outputs` gathers what they make into the files of the new folder.
"""
