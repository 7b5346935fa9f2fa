"""This package defines patterns and matches them."""
