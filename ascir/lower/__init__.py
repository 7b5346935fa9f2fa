"""From fused IR to calls and tiled kernels: implementations, kernel fusion and tiling."""
