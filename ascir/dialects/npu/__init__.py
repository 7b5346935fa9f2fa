"""The npu dialect: fused operations, defined by their math. A new file here is found by itself."""
