"""Reads quantised checkpoints. Each format has a file that says what its tensors mean."""
