"""The torch dialect: any ATen or custom overload, and what is known about each."""
