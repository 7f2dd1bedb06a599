"""Files that are kept elsewhere and read by ranges: on a web server, in a store, on the hub."""
