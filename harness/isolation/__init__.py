"""What keeps a launch from the user's files and from the outside world."""
