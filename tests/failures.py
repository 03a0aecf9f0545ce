"""A bug in each stage, which a record sets off by its value. As a program, it is `fomostream` with those bugs."""

import numpy as np
import pytest

from fomostream import isolation
from fomostream.cli import main
from fomostream.io import reasons
from fomostream.paging.outliers import Watch
from fomostream.schema import cells
from fomostream.stream.causes import Blame
from fomostream.stream.passes import Pass

STAGES = {"parse": "poison", "process": 901.5, "blame": 902.5, "page": 903.5, "render": 904.5}
FATAL = isolation.FATAL


def fail(patch, owner, name, stage, is_poisoned):
    sound = getattr(owner, name)

    def failing(*arguments):
        if is_poisoned(*arguments):
            raise ZeroDivisionError(stage)
        return sound(*arguments)

    patch.setattr(isolation, "FATAL", FATAL)
    patch.setattr(owner, name, failing)


def inject(patch):
    def holds(values, stage):
        return (np.asarray(values) == STAGES[stage]).any()

    fail(patch, cells, "_encode_text", "parse", lambda text, _: text == STAGES["parse"])
    fail(patch, Pass, "__init__", "process", lambda _, keys, counts, rows: holds(rows, "process"))
    fail(patch, Blame, "__init__", "blame", lambda _, done, rows: holds(done.rows[rows], "blame"))
    fail(patch, Watch, "_weigh", "page", lambda _, scored, row, *rest: holds(scored.records.values[row], "page"))
    fail(patch, reasons, "_text", "render", lambda cause: cause.value == STAGES["render"])


if __name__ == "__main__":
    inject(pytest.MonkeyPatch())
    main(prog_name="fomostream")
