"""Statistics, tables and figures, from the public views or any data frame."""
