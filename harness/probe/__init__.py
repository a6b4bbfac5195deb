"""What a build and its machine contain."""
