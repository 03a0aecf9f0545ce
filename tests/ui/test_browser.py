"""A real Chromium, against a running worker."""

import threading
from contextlib import contextmanager

import pytest
from werkzeug.exceptions import NotFound
from werkzeug.middleware.http_proxy import ProxyMiddleware
from werkzeug.serving import make_server

from benchmarks.broker import free_port
from tests.alerting import alert_link
from tests.paging.helpers import during, fleet
from tests.ui.helpers import (
    MIDWAY,
    TOKEN,
    Piped,
    assert_only_the_cold_spell_opened_since,
    faulty_fleet,
    judge_in_browser,
)

pytestmark = pytest.mark.slow


@contextmanager
def proxy(port):
    """The address of one that passes on only what is under its prefix."""
    targets = {"/pumps/": {"target": f"http://127.0.0.1:{port}", "remove_prefix": True}}
    server = make_server("127.0.0.1", 0, ProxyMiddleware(NotFound(), targets), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}/pumps"
    finally:
        server.shutdown()


def test_from_the_alert_behind_a_proxy_to_a_verdict_after_which_that_fault_is_quiet(rng, page, tmp_path):
    frame, port, answers = faulty_fleet(rng), free_port(), []
    page.on("response", lambda response: answers.append((response.url, response.status)))
    with proxy(port) as url, Piped("--ui-url", url, "--state", tmp_path / "state", port=port) as worker:
        worker.feed(frame[: 2 * MIDWAY])
        judge_in_browser(page, alert_link([port], "p1", tmp_path))
        worker.feed(frame[2 * MIDWAY :])
        assert_only_the_cold_spell_opened_since(port)
        page.get_by_role("link", name="Keys").click()
        page.get_by_role("link", name="p0").click()
        page.get_by_role("link", name="rpm", exact=True).click()
        page.get_by_role("img", name="rpm against").wait_for()
    assert all(address.startswith(f"{url}/ui") and status < 400 for address, status in answers)


def test_on_a_phone_and_by_keyboard_it_refreshes_without_losing_the_reader_s_place(rng, page):
    frame = fleet(rng, 12, 440).replace({"pump": {"p0": "<i>" + "long" * 40}})
    # Each in a group of its own, so that the list is long.
    frame.loc[frame.index // 12 >= 300 + 11 * (frame.index % 12), "heat"] += 30
    page.set_viewport_size({"width": 360, "height": 640})
    with Piped() as worker:
        worker.feed(frame[: 12 * 420])
        page.goto(f"{worker.url}/ui")
        page.get_by_label("Column").fill("half typed")
        (link := page.locator(".rows a").nth(8)).focus()
        before = link.get_attribute("href"), round(link.bounding_box()["y"])
        worker.feed(frame[12 * 420 :])
        page.get_by_role("heading", name="12 open").wait_for()
        focused = page.locator(":focus")
        assert (focused.get_attribute("href"), round(focused.bounding_box()["y"])) == pytest.approx(before, abs=2)
        assert page.get_by_label("Column").input_value() == "half typed"
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("i").count() == 0

        page.keyboard.press("Enter")
        page.get_by_label("Token").focus()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.keyboard.type(TOKEN)
        # Enter in the field must not give a verdict that nobody chose.
        for key in ("Enter", "Tab", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        page.get_by_text("Marked new-normal").wait_for()
    page.get_by_text("Not updated since").wait_for()


def test_on_a_phone_an_outage_is_one_row_that_grows_and_leads_to_each_of_its_incidents(rng, page):
    frame = fleet(rng, 10, 360).replace({"pump": {"p1": "<i>" + "long" * 40}})
    frame.loc[frame.index // 10 >= 340 + 4 * (frame.pump == "p9"), "heat"] += 30
    frame.loc[during(frame, "p0", 300, 340), "heat"] += 30
    page.set_viewport_size({"width": 360, "height": 640})
    with Piped() as worker:
        worker.feed(frame[: 10 * 344])
        page.goto(f"{worker.url}/ui")
        page.get_by_role("link", name="8 incidents").focus()
        worker.feed(frame[10 * 344 :])
        page.get_by_role("link", name="9 incidents").wait_for()
        assert (page.locator(".rows li").count(), page.locator("i").count()) == (2, 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.keyboard.press("Enter")
        page.get_by_text("Only the group").wait_for()
        assert page.locator(".rows li").count() == 9
        page.get_by_role("link", name="p9: heat rose").click()
        page.get_by_role("link", name="8 others").click()
        page.get_by_role("link", name="Show all groups").click()
        page.get_by_role("link", name="p0: heat rose").wait_for()
