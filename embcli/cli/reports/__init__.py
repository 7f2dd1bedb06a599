"""Results, put into words and tables for `embcli.output`."""
