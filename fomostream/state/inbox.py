"""Verdicts that wait in a state folder, one empty file each, since only the process that holds the folder may save."""

import time
from pathlib import Path

from filelock import FileLock, Timeout

from fomostream.errors import InputError
from fomostream.incident import Judgement
from fomostream.state.container import read_containers
from fomostream.state.streams import saved_incidents

STATE_FILE, LOCK_FILE, INBOX = "state.safetensors", "lock", "verdicts"
# For a process that is running to save an incident that it has just announced.
PATIENCE_SECONDS = 15


def leave_verdict(folder: Path, id: str, verdict: Judgement) -> None:
    deadline, file = time.monotonic() + PATIENCE_SECONDS, folder / STATE_FILE
    while not (file.exists() and id in _incidents_in(file)):
        if time.monotonic() > deadline or not _is_held(folder):
            raise InputError(f"the state in {folder} has no incident {id!r}")
        time.sleep(0.5)
    (folder / INBOX).mkdir(exist_ok=True)
    (folder / INBOX / f"{time.time_ns()}.{id}.{verdict}").touch()


def waiting_verdicts(folder: Path) -> dict[Path, tuple[str, Judgement]]:
    """Oldest first."""
    paths = sorted(path for verdict in Judgement for path in folder.glob(f"{INBOX}/*.*.{verdict}"))
    return {path: (path.name.split(".")[1], Judgement(path.suffix[1:])) for path in paths}


def _incidents_in(path: Path) -> set[str]:
    with path.open("rb") as file:
        return saved_incidents(next(read_containers(file), b""))


def _is_held(folder: Path) -> bool:
    try:
        with FileLock(folder / LOCK_FILE, timeout=0):
            return False
    except Timeout:
        return True
