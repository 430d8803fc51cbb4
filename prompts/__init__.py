"""Plans: their model and files, rendering, and the audit of encoded requests."""
