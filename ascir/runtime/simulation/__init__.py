"""Runs a module that was emitted for a device on CPU tensors, with its source unchanged."""
