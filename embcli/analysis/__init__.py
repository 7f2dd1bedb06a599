"""Questions about a table, answered block by block with numpy alone."""
