"""From fused IR to a Python module: implementations, kernel fusion, tiling and the printers."""
