"""A folder for each command: its function, its result, its report and its own work."""
