"""Shrinks a program while it keeps failing. See docs/reduce.md."""
