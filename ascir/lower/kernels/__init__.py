"""The passes that make kernels: fusion into segments, tiling, and lowering to loops."""
