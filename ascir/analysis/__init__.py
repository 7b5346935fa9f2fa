"""Questions about a program that change nothing."""
