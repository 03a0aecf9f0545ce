"""Private. One offline page from the output of `run`."""
