"""Small services that know nothing of compilers."""
