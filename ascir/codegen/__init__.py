"""Prints lowered IR as a Python module, with its Triton or C kernels."""
