"""Torch on a GPU: the table layers here, and the step in `step`. `dispatch` and `passes` need no torch."""
