"""The LSTM tagger of `train` and `trace`. Only `model` and `training` import torch."""
