"""Checkpoints that many processes wrote, each holding a piece of every large tensor."""
