"""The user's code, dependencies and data, as they lie on this host."""
