"""Ways to run ATen's operators. A new file here is found by itself."""
