"""This package holds small services that know nothing of compilers."""
