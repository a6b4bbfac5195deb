"""One module for each kind of workload, and what they share."""
