"""Scores to p-values, flags and reasons, and what a stream learns from them."""
