"""The package as users get it. Its dependencies come from this environment, so nothing is downloaded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from fomostream.compiled.compiler import compiled
from tests.conftest import require

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def from_wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def from_git(folder):
    require("git")
    shutil.copytree(ROOT / "fomostream", folder / "fomostream")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for command in ("init", "add --all", "-c user.name=test -c user.email=test@example.com commit --message=test"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
@pytest.mark.slow
def test_an_install_runs_the_demo_from_outside_the_checkout(tmp_path, source):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source(tmp_path / "source")], check=True)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = subprocess.check_output([sys.executable, "-c", "import fomostream; print(fomostream.__file__)"], **outside)
    assert where.startswith(str(site))
    # Kernels take a minute to compile. Numba takes those of the checkout, since their sources are the same.
    for path in (ROOT / "fomostream").rglob("__pycache__"):
        shutil.copytree(path, site / path.relative_to(ROOT), ignore=shutil.ignore_patterns("*.pyc"), dirs_exist_ok=True)
    assert "pump-03" in subprocess.check_output([site / "bin" / "fomostream", "demo"], **outside)
    assert (tmp_path / "demo.html").exists()


@pytest.fixture
def copy(tmp_path):
    """An install that has compiled nothing."""
    return shutil.copytree(ROOT / "fomostream", tmp_path / "fomostream", ignore=shutil.ignore_patterns("__pycache__"))


def run_a_kernel(copy, **environment):
    """What it makes of 1e9, and whether it came from the cache. It reads a constant from another file."""
    code = (
        "import numpy; from fomostream.schema.clock import _read_stamps as kernel;"
        "kernel(numpy.array([1e9]), numpy.empty((2, 0)), found := numpy.empty((2, 1)));"
        "print(found[0, 0], bool(kernel.stats.cache_hits))"
    )
    environment = os.environ | {"PYTHONPATH": str(copy.parent), "NUMBA_CACHE_DIR": ""} | environment
    return subprocess.check_output([sys.executable, "-c", code], cwd=copy.parent, env=environment, text=True).split()


@pytest.mark.slow
def test_an_upgrade_compiles_again_the_kernels_that_import_a_changed_file(copy):
    assert [run_a_kernel(copy), run_a_kernel(copy)] == [["1000000000.0", "False"], ["1000000000.0", "True"]]
    changed = copy / "schema" / "cells.py"
    changed.write_text(changed.read_text().replace("LARGEST = 1e100", "LARGEST = 1e8"))
    assert run_a_kernel(copy) == ["nan", "False"]


def test_kernels_run_where_no_folder_can_be_written(copy):
    # Permissions do not stop root, but a file in a folder's place does.
    for package in list(copy.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    assert run_a_kernel(copy, HOME=os.devnull, XDG_CACHE_HOME=os.devnull) == ["1000000000.0", "False"]


@pytest.mark.parametrize(
    ("pattern", "spoil"),
    [
        ("*.nbi", lambda data: b""),
        ("*.nbc", lambda data: data[: len(data) // 2]),
        ("*.nbc", lambda data: data[:1000] + bytes(500) + data[1500:]),
    ],
    ids=["empty index", "cut short", "a hole in the machine code"],
)
def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path, monkeypatch, pattern, spoil):
    def doubled():
        kernel = compiled(lambda x: 2 * x)
        return kernel(21), bool(kernel.stats.cache_hits)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [doubled(), doubled()] == [(42, False), (42, True)]
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(spoil(path.read_bytes()))
    assert [doubled(), doubled()] == [(42, False), (42, True)]
