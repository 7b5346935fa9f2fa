"""This package holds what a compiled program needs when it runs. It imports no xDSL."""
