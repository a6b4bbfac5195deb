"""This host: cache paths, atomic writes, locks, credentials and the console."""
