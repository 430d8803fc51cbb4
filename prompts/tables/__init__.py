"""Reads items from tables as people save them."""
