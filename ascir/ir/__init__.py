"""What every dialect is made of: sizes, types, calls by schema, effects, and planned terms."""
