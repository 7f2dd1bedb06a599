"""Files that commands read beside a table: text, test sets and images."""
