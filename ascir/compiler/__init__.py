"""The passes in order, the cache of their result, and `ascir.compile`."""
