"""Recurrences over tokens, which keep their state in a tensor that they overwrite."""
