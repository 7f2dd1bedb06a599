"""The terminal browser. It draws with Textual, and gets every answer from `api`."""
