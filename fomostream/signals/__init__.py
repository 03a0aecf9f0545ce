"""Numbers to time evidence: what the past says about each cell."""
