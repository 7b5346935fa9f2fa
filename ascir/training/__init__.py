"""Training under `torch.compile`: fuse, differentiate, and compile both directions."""
