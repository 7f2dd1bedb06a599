"""The types that every other layer shares. Imports nothing else from embcli."""
