"""A key's state is a fixed block of numbers: its layout, and the slabs that hold blocks."""
