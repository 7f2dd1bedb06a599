"""One thin module per command, and the options they share."""
