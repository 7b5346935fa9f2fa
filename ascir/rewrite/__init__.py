"""The rewrite driver. Rules read the graph and return plans; only this package changes IR."""
