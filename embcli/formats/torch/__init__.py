"""Checkpoints written by torch.save, read without running their pickle."""
