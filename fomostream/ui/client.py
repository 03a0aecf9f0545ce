"""The API from the other side, for `incidents --url` and `verdict --url`."""

from typing import Any
from urllib.parse import quote

from fomostream.errors import InputError
from fomostream.incident import Judgement
from fomostream.io.handover import PATIENCE_SECONDS
from fomostream.io.http import Endpoint, Unavailable
from fomostream.ui.entries import Entry


def ask_for_incidents(url: str) -> list[Entry]:
    return _ask(url, "", "/incidents", "incidents")


def post_verdict(url: str, token: str, id: str, verdict: Judgement) -> None:
    _ask(url, token, f"/incidents/{quote(id, '', errors='replace')}/verdict", "verdict", {"verdict": verdict.value})


def _ask(url: str, token: str, path: str, field: str, body: dict[str, str] | None = None) -> Any:
    worker = Endpoint("the worker", url.rstrip("/").removesuffix("/ui"), {"token": token} if token else {})
    try:
        response = worker.send(f"/api/v1{path}", seconds=2 * PATIENCE_SECONDS, body=body)
    except Unavailable as error:
        raise InputError(str(error)) from None
    try:
        if response.ok:
            return response.json()[field]
        why = response.json()["error"]
    except (ValueError, LookupError, TypeError):
        why = "That is not the API's answer. Was the run started with --ui?"
    raise InputError(f"{worker} answers {response.status_code}. {why}")
