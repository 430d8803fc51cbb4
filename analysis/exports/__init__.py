"""A plan's cells as files and data frames."""
