"""Checks that a program's fusions applied, ran, and left its results alone."""

from ascir.verification.layers import verify
from ascir.verification.result import Layer, Verification

__all__ = ["Layer", "Verification", "verify"]
