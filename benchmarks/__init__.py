"""Accuracy and speed beside peers. docs/benchmarks.md has the commands and the figures."""
