"""Asks wheel indexes, conda channels and git repositories what they have."""
