"""Real torch modules. Importing torch takes seconds, so import these only where they run."""
