"""The one HTTP server: metrics, liveness and readiness, and the live view if there is one."""

import logging
import socket
import threading
from collections.abc import Iterable
from typing import NamedTuple
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, Info, ProcessCollector, make_wsgi_app
from waitress.server import create_server

from fomostream.errors import InputError
from fomostream.io.metrics import TallyCollector
from fomostream.io.tally import Tally
from fomostream.settings import Settings

# The view gets only so many threads, so that some are always free for probes and scrapes.
VIEW_THREADS, SPARE_THREADS = 24, 4
# A client that is slow to send or to read holds a connection, but no thread. Each is a file descriptor.
MOST_CONNECTIONS, IDLE_SECONDS = 500, 10
HEADER_BYTES, BODY_BYTES = 2**16, 2**12


class View(NamedTuple):
    """What answers under /ui and /api, and the address at which people reach the server."""

    application: WSGIApplication
    url: str


def serve(tally: Tally, settings: Settings, host: str, port: int, view: View | None = None) -> None:
    registry = CollectorRegistry()
    registry.register(TallyCollector(tally, settings))
    ProcessCollector(registry=registry)
    if view:
        Info("fomostream_ui", "Where people reach the live view.", registry=registry).info({"url": f"{view.url}/ui"})
    metrics, seats = make_wsgi_app(registry), threading.Semaphore(VIEW_THREADS)
    probes = {
        "/healthz": tally.is_healthy,
        "/readyz": lambda: tally.ready and tally.connected,
    }

    def application(environment: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if (path := environment["PATH_INFO"]) in probes:
            return _plain(respond, "200 OK" if probes[path]() else "503 Service Unavailable")
        if view is None or not f"{path}/".startswith(("/ui/", "/api/")):
            return metrics(environment, respond)
        if not seats.acquire(blocking=False):
            return _plain(respond, "429 Too Many Requests")
        try:
            return view.application(environment, respond)
        finally:
            seats.release()

    # It would remark on every request that has to wait.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        application,
        sockets=[_listening(host, port)],
        threads=SPARE_THREADS + VIEW_THREADS * bool(view),
        connection_limit=MOST_CONNECTIONS,
        channel_timeout=IDLE_SECONDS,
        cleanup_interval=1,
        max_request_header_size=HEADER_BYTES,
        max_request_body_size=BODY_BYTES,
        # `select` fails on a descriptor beyond 1,023.
        asyncore_use_poll=True,
        log_socket_errors=False,
    )
    threading.Thread(target=server.run, daemon=True).start()


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    takes_both = family is socket.AF_INET6 and socket.has_dualstack_ipv6()
    try:
        return socket.create_server((host.strip("[]"), port), family=family, dualstack_ipv6=takes_both)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(f"cannot serve metrics on {host}:{port}: {cause}") from None


def _plain(respond: StartResponse, status: str) -> list[bytes]:
    respond(status, [("Content-Type", "text/plain")])
    return [f"{status}\n".encode()]
