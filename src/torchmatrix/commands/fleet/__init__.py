"""For CI and schedulers: split a run into jobs, join them, and post the report."""
