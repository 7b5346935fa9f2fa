"""Runs the devices' own compilers on emitted kernels, without a device."""
