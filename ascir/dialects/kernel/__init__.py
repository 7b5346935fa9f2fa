"""The kernel dialect: one generated launch, and the formulas that it is built from."""
