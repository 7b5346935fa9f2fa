"""The inventory's entries, one family of operations a file. A new file here is found by itself."""
