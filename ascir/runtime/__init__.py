"""What a compiled program needs when it runs. Imports no xDSL."""
