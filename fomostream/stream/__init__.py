"""Private. The streaming engine: columns, context, admission, calibration and state, with no I/O."""
