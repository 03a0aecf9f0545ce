"""Private. Compiled CPU twins of the torch definitions in `embedding` and `network`."""
