"""Callsheet: an LLM call broker and ledger."""
