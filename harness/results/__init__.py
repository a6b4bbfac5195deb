"""Recording what a program computes, prints and writes."""
