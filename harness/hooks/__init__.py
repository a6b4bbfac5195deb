"""The code that patches torch or Python, so that a program can be watched as it runs."""
