"""Analyses of any plan."""
