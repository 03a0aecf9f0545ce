"""The HTTP server that `run` or `demo` was asked for."""

import logging
from typing import TYPE_CHECKING

from fomostream.settings import Routing, Settings

if TYPE_CHECKING:
    from fomostream.io.tally import Tally
    from fomostream.io.viewer import Viewer

log = logging.getLogger(__name__)

# For a live view that is given none.
PORT = 9108


def serve_view(
    settings: Settings, routing: Routing, tally: "Tally", token: str, host: str, port: int, url: str | None = None
) -> "Viewer":
    from fomostream.io.server import serve
    from fomostream.ui.app import view
    from fomostream.ui.live import Live

    live = Live(settings, routing, tally)
    serve(tally, settings, host, port, shown := view(live, token, host, port, url))
    log.info(f"the live view is at {shown.url}/ui")
    return live
