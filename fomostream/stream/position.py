"""Reading a record moves a context on, in place. This takes that back."""

import numpy as np


class Position:
    """What the `moving` arrays hold now. As a context manager, it restores them at the end."""

    def __init__(self, moving: list[np.ndarray]) -> None:
        self.pairs = [(array, array.copy()) for array in moving]

    def restore(self) -> None:
        for array, saved in self.pairs:
            array[...] = saved

    def __enter__(self) -> None:
        """It was taken when it was made."""

    def __exit__(self, *error: object) -> None:
        self.restore()
