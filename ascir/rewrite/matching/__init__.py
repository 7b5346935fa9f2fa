"""Patterns, and how they match."""
