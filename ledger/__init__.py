"""The Postgres ledger, and the only code that writes to it."""
