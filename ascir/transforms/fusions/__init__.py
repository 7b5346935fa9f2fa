"""One family of patterns a file. Each rule here is found by itself, with a flag and a switch."""
