"""From a name to a Table: files, archives, model folders and the hub."""
