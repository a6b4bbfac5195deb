"""Runs inside a build, with only the standard library and torch, from Python 3.8 on."""

from pathlib import Path

PACKAGE = __name__
FOLDER = Path(__file__).parent
BUNDLE = FOLDER.resolve().parent  # It holds the harness and the copies of the user's files.
