"""Synthetic outlier-detection tasks. Nothing here reads real data."""
