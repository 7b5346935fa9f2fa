"""The torch, npu and kernel dialects. Imports no torch."""
