"""One module or folder for each command, with its flags, logic and page. None imports another."""
