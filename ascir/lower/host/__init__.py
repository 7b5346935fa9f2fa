"""The passes that decide what the emitted module does around its calls and kernels."""
