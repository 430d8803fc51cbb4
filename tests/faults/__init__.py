"""The seeded fault run; see docs/faults.md."""
