"""Exports a pretrained model of transformers or diffusers."""
