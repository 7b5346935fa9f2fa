"""Reads a folder of weights as transformers or diffusers would."""
