"""The live view and the API of a running worker."""
