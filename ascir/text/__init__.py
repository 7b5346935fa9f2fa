"""IR as text, with the limits on what is read."""
