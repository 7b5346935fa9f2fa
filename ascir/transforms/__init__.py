"""Rewrites of the torch dialect, one family of rules a file."""
