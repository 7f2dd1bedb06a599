"""PEFT adapters: a base model's tensors, with the adapter's changes applied as they are read.

`reader` finds the files and the base. `settings` and `layers` say what the adapter does to each
module, `overlay` works out which tensors that changes, `recipes` checks that the shapes fit, and
`matrices` does the arithmetic.
"""
