"""Whether two builds compute the same thing."""
