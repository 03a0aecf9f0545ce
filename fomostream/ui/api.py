"""The routes under /api/v1."""

import json

from flask import Blueprint, request
from werkzeug.exceptions import BadRequest

from fomostream.ui.entries import Entry, entry, in_order
from fomostream.ui.site import Site


def api(site: Site) -> Blueprint:
    routes, live = Blueprint("api", __name__, url_prefix="/api/v1"), site.live

    @routes.get("/incidents")
    def incidents() -> dict[str, list[Entry]]:
        site.require_a_start()
        with live.between_batches():
            found = live.open_incidents() + live.closed_incidents()
        return {"incidents": [entry(each, live.routing.key) for each in in_order(found)]}

    @routes.get("/incidents/<id>")
    def incident(id: str) -> Entry:
        return entry(site.incident(id), live.routing.key)

    @routes.post("/incidents/<id>/verdict")
    def verdict(id: str) -> Entry:
        # Flask's own reading would take a token with an equals sign in it for a list of parameters.
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        site.authorise(token if scheme.lower() == "bearer" else None)
        site.incident(id)
        try:
            given = json.loads(request.get_data())["verdict"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise BadRequest('The body must be JSON such as {"verdict": "normal"}.') from None
        site.judge(id, given)
        return incident(id) | {"verdict": given}

    return routes
