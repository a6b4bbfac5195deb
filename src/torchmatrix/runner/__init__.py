"""Ready builds and cases in, a stored run out. Start at runner.py."""
