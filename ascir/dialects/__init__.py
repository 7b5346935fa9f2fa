"""The torch, npu and kernel dialects, with their types and text form. Imports no torch."""
