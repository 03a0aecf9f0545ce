import csv
import io
import os
import shutil
from typing import NamedTuple

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import Phase, settings
from hypothesis.internal.conjecture import providers

from fomostream import isolation
from fomostream.cli import main

# These restart their broker or bring their own, so they can run beside the other Kafka tests.
RESTARTING = ("test_alerts.py", "test_chaos.py", "test_security.py", "test_transactions.py")

# Shrinking a stream takes minutes.
PHASES = (Phase.explicit, Phase.generate)
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None, phases=PHASES)
settings.load_profile("quick")
# Hypothesis also draws constants from the modules imported so far, so examples would depend on which tests ran before.
providers.is_local_module_file = lambda _: False


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a broker stay in one process."""
    for item in items:
        if item.path.parent.name == "kafka":
            item.add_marker(pytest.mark.xdist_group("restarts" if item.path.name in RESTARTING else "kafka"))


def require(*programs):
    """Skip without these programs, except in CI."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {' and '.join(missing)} on the PATH")


@pytest.fixture(autouse=True)
def bugs_are_raised(monkeypatch):
    """In a run they only get a record rejected, which a test might not notice."""
    monkeypatch.setattr(isolation, "FATAL", (Exception,))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


class Ran(NamedTuple):
    code: int
    out: bytes
    err: str

    def rows(self, delimiter=","):
        assert self.code == 0, self.err
        text = io.StringIO(self.out.decode(errors="replace"), newline="")
        return list(csv.DictReader(text, delimiter=delimiter, skipinitialspace=True))

    def scores(self, delimiter=","):
        return [float(row["score"]) for row in self.rows(delimiter) if row["status"] == "scored"]


@pytest.fixture
def run(tmp_path):
    """`fomostream run` on a file with this content. A traceback fails the test."""

    def run(content, *options, env=None):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        result = CliRunner().invoke(main, ["run", str(path), *map(str, options)], env=env, catch_exceptions=False)
        return Ran(result.exit_code, result.stdout_bytes, result.stderr)

    return run


@pytest.fixture
def page():
    """A tab of a real Chromium. An error in a script, or anything that a page's own policy blocks, fails the test."""
    require("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        yield page
    assert errors == []
