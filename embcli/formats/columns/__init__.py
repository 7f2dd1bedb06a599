"""Which column is what. Sheets, data frames, metadata and data sets all ask here."""
