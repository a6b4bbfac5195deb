"""A stored run as pages, charts and data. Only write.py touches the disk or the terminal."""
