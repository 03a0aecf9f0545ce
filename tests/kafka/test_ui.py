import json

import pytest
from click.testing import CliRunner

from fomostream.cli import main
from tests.alerting import alert_link
from tests.helpers import get, metric, wait_for
from tests.kafka.helpers import messages
from tests.ui.helpers import (
    MIDWAY,
    TOKEN,
    assert_only_the_cold_spell_opened_since,
    faulty_fleet,
    incidents_at,
    judge_in_browser,
)

pytestmark = pytest.mark.slow
OPTIONS, ENVIRONMENT = ("--key", "pump", "--ui"), {"FOMOSTREAM_API_TOKEN": TOKEN}


def test_from_the_alert_to_a_verdict_that_outlasts_a_kill_and_keeps_that_fault_quiet(rng, new_topic, page, tmp_path):
    topic, records = new_topic(), messages(faulty_fleet(rng))
    topic.produce(records[: 2 * MIDWAY])
    worker = topic.worker(*OPTIONS, env=ENVIRONMENT).ready()
    topic.read(2 * MIDWAY)
    judge_in_browser(page, link := alert_link([worker.port], "p1", tmp_path))
    worker.kill()
    worker = topic.worker(*OPTIONS).ready()
    topic.produce(records[2 * MIDWAY :])
    topic.read(len(records))
    assert_only_the_cold_spell_opened_since(worker.port)
    assert "Marked normal" in get(worker.port, link[link.index("/ui/") :])[1]

    arguments = ["incidents", "--json", "--topic", topic.name, "--bootstrap-servers", topic.servers]
    stored = map(json.loads, CliRunner().invoke(main, arguments, catch_exceptions=False).stdout.splitlines())
    told = [
        {(each["id"], each["resolution"], each["verdict"]) for each in some}
        for some in (stored, incidents_at(worker.port))
    ]
    assert told[0] == told[1]


def test_the_alert_links_to_the_worker_that_has_the_key_and_another_names_its_partition(rng, new_topic, page, tmp_path):
    topic = new_topic(2)
    topic.produce(messages(faulty_fleet(rng)[: 2 * MIDWAY]), partition=1)
    ports = [topic.worker(*OPTIONS).port for _ in range(2)]

    def holder(partition):
        return next((port for port in ports if f"holds partition {partition}." in get(port, "/ui")[1]), None)

    wait_for(lambda: holder(0) and holder(1))
    topic.read(2 * MIDWAY)
    # The metrics follow a rebalance within seconds.
    lag = "fomostream_consumer_lag_records"
    wait_for(lambda: [port for port in ports if metric(port, lag, partition="1") is not None] == [holder(1)])
    link = alert_link(ports, "p1", tmp_path)
    assert link.startswith(f"http://127.0.0.1:{holder(1)}/ui/incidents/p1-")
    assert page.goto(link.replace(str(holder(1)), str(holder(0)), 1)).status == 404
    assert "the worker that holds partition 1" in page.locator(".lead").inner_text()
