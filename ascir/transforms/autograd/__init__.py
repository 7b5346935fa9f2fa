"""The passes that cut a differentiated function into a forward and a backward."""
