"""A command line becomes one frozen request: a dataclass whose fields are its flags."""
