"""The cases of `test_contracts.py`, a module for each family of the simulator's contracts."""
