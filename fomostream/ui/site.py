"""What the pages and the API share: finding an incident, and taking a verdict from someone who has the token."""

import hmac
from datetime import UTC
from zoneinfo import ZoneInfo

from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import BadRequest, NotFound, ServiceUnavailable, Unauthorized

from fomostream.incident import Incident, Judgement, partition_of
from fomostream.io.viewer import NotTaken
from fomostream.paging.ledger import REMEMBERED
from fomostream.ui.budget import Budget
from fomostream.ui.gallery import Gallery
from fomostream.ui.live import Live

# Real ones are far shorter.
LONGEST_ID = 64
READ_ONLY = "This worker is read-only. To give verdicts here, start it with FOMOSTREAM_API_TOKEN set to a secret."


class Site:
    """Its errors are HTTP's, each with a sentence for the user."""

    def __init__(self, live: Live, token: str) -> None:
        self.live, self._token, self.takes_verdicts = live, token, bool(token)
        self.zone = ZoneInfo(live.settings.timezone) if live.settings.timezone else UTC
        self.budget = Budget(live)
        self.gallery = Gallery(live, self.budget, self.zone)

    def require_a_start(self) -> None:
        """Before that, to know of no incident would be to say that all is well."""
        if not (self.live.held or self.live.tally.ready):
            raise ServiceUnavailable("This worker is starting, or joining its group. Try again in a moment.")

    def incident(self, id: str) -> Incident:
        id = id[:LONGEST_ID]
        if found := self.live.find(id):
            return found
        held, partition = self.live.held, partition_of(id)
        self.require_a_start()
        if partition is not None and partition not in held and None not in held:
            own = ", ".join(map(str, held)) or "none"
            raise NotFound(
                f"Ask the worker that holds partition {partition}, which has this key. This one holds {own}."
            )
        raise NotFound(f"There is no such incident. A worker knows the open ones, and the last {REMEMBERED:,} closed.")

    def authorise(self, token: str | None) -> None:
        """The token comes with each verdict and is in no cookie, so no other site can have a browser send one."""
        given, own = (text.strip().encode(errors="backslashreplace") for text in (token or "", self._token))
        if not (own and hmac.compare_digest(given, own)):
            why = "That needs the token that the worker has in FOMOSTREAM_API_TOKEN." if own else READ_ONLY
            raise Unauthorized(why, www_authenticate=WWWAuthenticate("bearer"))

    def judge(self, id: str, verdict: object) -> None:
        self.incident(id)
        if verdict not in list(Judgement):
            raise BadRequest(f"The verdict must be one of {', '.join(Judgement)}.")
        try:
            self.live.judge(id, Judgement(str(verdict)))
        except NotTaken as error:
            raise ServiceUnavailable(f"The verdict was not confirmed: {error}.") from None
