"""Private. The router PFN: arrays in, scores out."""
