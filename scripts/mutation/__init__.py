"""The parts of `scripts/mutate_requires.py`."""
