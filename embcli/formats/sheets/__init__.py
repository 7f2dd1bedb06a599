"""CSV, TSV and spaced columns: their cells, their layout, and vectors in them."""
