"""Readers and writers, in a folder for each family of formats. `registry` lists them."""
