"""The plain data in which rules and implementations say what they would build.

Nothing here touches IR: an xDSL operation that is built and dropped stays in its operands' use
lists, so even an unused one would be a change.
"""
