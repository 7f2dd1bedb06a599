"""Data that commands read beside a table: running text, tagged words and word tests."""
