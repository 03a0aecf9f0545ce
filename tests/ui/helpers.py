import json
import os
import re
import subprocess

import requests

from benchmarks.broker import free_port
from fomostream.frames import from_table
from fomostream.io.tally import Tally
from fomostream.keyed import Streams
from fomostream.settings import Routing, Settings
from fomostream.stream.batch import Batch
from fomostream.ui.app import application
from fomostream.ui.live import Live
from fomostream.ui.site import Site
from tests.helpers import FOMOSTREAM, get, metric, wait_for
from tests.paging.helpers import during, fleet

TOKEN = "open-sesame"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
# The minute at which a test may stop, with the first fault open.
MIDWAY = 660


def faulty_fleet(rng, pumps=2):
    """p1 runs far too hot twice, and then far too cold."""
    frame = fleet(rng, pumps, 1500)
    frame.loc[during(frame, "p1", 600, 700) | during(frame, "p1", 1000, 1060), "heat"] += 30
    frame.loc[during(frame, "p1", 1300, 1360), "heat"] -= 30
    return frame


class Viewed:
    """Streams with a live view, in this process."""

    def __init__(self, token=TOKEN, key="pump", **settings):
        self.key, self.streams = key, Streams(Settings(**settings), Routing(key), quiet=True)
        self.live = Live(self.streams.settings, self.streams.routing, Tally())
        self.site = Site(self.live, token)
        (app := application(self.site)).testing = True
        self.client = app.test_client()
        self.live.show({None: self.streams}, self._judge)

    def feed(self, frame):
        records = from_table(frame.drop(columns=self.key or []))
        batch = Batch(records, self.key and frame[self.key].tolist(), {})
        self.live.tally.count(batch, results := self.live.process(self.streams, batch), 0)
        self.live._census_due = 0
        self.live.show({None: self.streams}, self._judge)
        return results

    def page(self, path, status=200):
        response = self.client.get(path)
        assert response.status_code == status, response.text
        return response.text

    def incidents(self):
        return self.client.get("/api/v1/incidents").json["incidents"]

    def _judge(self, id, verdict):
        self.live.process(self.streams, Batch.of_verdicts([(id, verdict)]))


def listed(page):
    """The keys in a page's list."""
    return re.findall(r"<b><bdi>(.*?)</bdi></b>(?::|</a>)", page)


class Piped(subprocess.Popen):
    """`fomostream run --ui` on a pipe that stays open."""

    def __init__(self, *options, port=None, output=subprocess.DEVNULL):
        self.port, self.sent, self.http = port or free_port(), 0, requests.Session()
        self.url, self.http.trust_env = f"http://127.0.0.1:{self.port}", False
        command = [*FOMOSTREAM, "run", "--ui", "--key", "pump", "--metrics-port", str(self.port), *map(str, options)]
        super().__init__(
            command, stdin=subprocess.PIPE, stdout=output, env=os.environ | {"FOMOSTREAM_API_TOKEN": TOKEN}
        )
        wait_for(lambda: self.poll() is not None or get(self.port, "/api/v1/incidents")[0] == 200)

    def feed(self, frame):
        self.stdin.write(frame.to_csv(index=False, header=not self.sent).encode())
        self.stdin.flush()
        self.sent += len(frame)
        wait_for(lambda: metric(self.port, "fomostream_records_total") == self.sent)

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)


def incidents_at(port):
    return json.loads(get(port, "/api/v1/incidents")[1])["incidents"]


def judge_in_browser(page, link):
    """From a link to the plot, and on to the verdict `normal`."""
    page.goto(link)
    assert "heat rose to" in page.locator(".lead").inner_text()
    plot = page.get_by_role("img", name="heat against its expected band")
    value, band = (plot.locator(f"path.{name}").bounding_box() for name in ("value", "band"))
    # The fault stands far above the band, which has stayed where normal was.
    assert band["height"] > 0
    assert band["y"] - value["y"] > band["height"]
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="This is normal").click()
    page.get_by_text("Marked normal").wait_for()
    page.get_by_text("dismissed").wait_for()


def assert_only_the_cold_spell_opened_since(port):
    opened = [
        (each["key"]["pump"], each["start"][11:13]) for each in incidents_at(port) if (each["peak_score"] or 0) > 0
    ]
    hours = [hour for pump, hour in opened if pump == "p1"]
    # The minutes 600 and 1,300, but not 1,000.
    assert {"10", "21"} <= set(hours)
    assert not {"16", "17"} & set(hours)
