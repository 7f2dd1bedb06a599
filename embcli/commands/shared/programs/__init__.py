"""The PyTorch programs that `--code` prints. Each leaves its result in a variable `output`."""
