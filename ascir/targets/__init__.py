"""Targets as data, and the one inventory of the ways to run each operation on them."""
