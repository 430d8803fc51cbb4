"""The vendors' Batch APIs."""
