"""The package as users get it. Its dependencies come from this environment, so nothing is downloaded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
def test_an_install_runs_the_demo_from_outside_the_checkout(tmp_path, source):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source(tmp_path / "source")], check=True)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = subprocess.check_output([sys.executable, "-c", "import fomostream; print(fomostream.__file__)"], **outside)
    assert where.startswith(str(site))
    # Kernels take a minute to compile. Numba takes those of the checkout if their sources look the same.
    for path in (ROOT / "fomostream").rglob("*"):
        if (installed := site / path.relative_to(ROOT)).suffix == ".py":
            shutil.copystat(path, installed)
        elif path.name == "__pycache__":
            shutil.copytree(path, installed, ignore=shutil.ignore_patterns("*.pyc"), dirs_exist_ok=True)
    assert "pump-03" in subprocess.check_output([site / "bin" / "fomostream", "demo"], **outside)
    assert (tmp_path / "demo.html").exists()
