"""Follow a word through a pretrained model, for `context`. Only `layers` imports torch."""
