"""Put the pages and the API together."""

import socket
import time

from flask import Flask, Response, g, jsonify, render_template, request
from werkzeug.exceptions import HTTPException, ServiceUnavailable

from fomostream.io.server import View
from fomostream.ui.api import api
from fomostream.ui.live import Live
from fomostream.ui.pages import Pages, link
from fomostream.ui.site import Site

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class _Text(Response):
    """A key or a cell need not be valid Unicode."""

    def set_data(self, value: bytes | str) -> None:
        super().set_data(value.encode(errors="backslashreplace") if isinstance(value, str) else value)


def view(live: Live, token: str, host: str, port: int, url: str | None = None) -> View:
    """With no `token` it is read-only. The `url` is the server's as people reach it, if that is not its own."""
    host = host.strip("[]")
    host = socket.gethostname() if host in ("", "0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return View(application(Site(live, token)), (url or f"http://{host}:{port}").rstrip("/").removesuffix("/ui"))


def application(site: Site) -> Flask:
    app = Flask(__name__, static_url_path="/ui/static")
    app.response_class = _Text
    # A redirect would lose a proxy's prefix.
    app.url_map.merge_slashes = False
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.globals |= {"link": link, "live": site.live, "zone": site.zone}
    app.jinja_env.filters["count"] = "{:,}".format
    app.register_blueprint(api(site))
    app.register_blueprint(Pages(site).routes)

    @app.before_request
    def wait_for_a_turn() -> None:
        if request.method != "POST":
            site.budget.wait()
        g.began = time.thread_time()

    @app.after_request
    def pay(response: Response) -> Response:
        site.budget.spend(time.thread_time() - g.began)
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def explain(error: HTTPException) -> tuple[Response | str, int, list[tuple[str, str]]]:
        is_api = request.path.startswith("/api")
        body = jsonify(error=error.description) if is_api else render_template("error.html", error=error)
        return body, error.code or 500, [each for each in error.get_headers() if each[0] != "Content-Type"]

    @app.errorhandler(TimeoutError)
    def put_off(error: TimeoutError) -> tuple[Response | str, int, list[tuple[str, str]]]:
        return explain(ServiceUnavailable("This worker is in the middle of a long batch. Try again in a moment."))

    return app
