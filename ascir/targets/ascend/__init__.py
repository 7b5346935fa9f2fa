"""torch_npu's operators, one family a file. A new file here is found by itself."""
