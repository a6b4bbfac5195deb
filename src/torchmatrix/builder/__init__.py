"""Builds in, ready builds out: resolve, install, probe, check. Start at builder.py."""
