import json

import pytest

from fomostream.io.incident_lines import fields
from tests.paging.helpers import during, fleet
from tests.ui.helpers import BEARER, TOKEN, Viewed, faulty_fleet


def test_an_entry_has_the_fields_of_its_last_line(rng):
    viewed = Viewed()
    lines = {line.incident.id: fields(line, "pump") for line in viewed.feed(faulty_fleet(rng)).lines}
    entries = viewed.incidents()
    assert len(entries) == len(lines) >= 2
    for entry in (each for each in entries if each["resolution"]):
        assert entry == lines[entry["id"]] | {"record": entry["last_record"], "verdict": None}
        assert json.loads(viewed.page(f"/api/v1/incidents/{entry['id']}")) == entry


def test_open_incidents_come_before_closed_ones_that_are_later(rng):
    frame = fleet(rng, 2, 1000)
    frame.loc[during(frame, "p0", 500) | during(frame, "p1", 700, 720), "heat"] += 30
    (viewed := Viewed()).feed(frame)
    found = [(each["key"]["pump"], each["event"]) for each in viewed.incidents()]
    assert found[0] == ("p0", "opened")
    assert ("p1", "closed") in found[1:]


@pytest.mark.parametrize(
    ("verdict", "resolution"), [("fault", None), ("normal", "dismissed"), ("new-normal", "new normal")]
)
def test_a_verdict_is_answered_with_what_it_did(viewed, id, verdict, resolution):
    answer = viewed.client.post(f"/api/v1/incidents/{id}/verdict", json={"verdict": verdict}, headers=BEARER).json
    assert (answer["verdict"], answer["resolution"]) == (verdict, resolution)


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", "Bearer é", f"Token {TOKEN}", "Basic Og=="])
def test_a_verdict_needs_the_token(viewed, id, header):
    headers = {"Authorization": header} if header else {}
    answer = viewed.client.post(f"/api/v1/incidents/{id}/verdict", json={"verdict": "normal"}, headers=headers)
    assert (answer.status_code, answer.headers["WWW-Authenticate"].strip()) == (401, "Bearer")
    assert viewed.incidents()[0]["verdict"] is None


def test_a_token_may_hold_equals_signs(rng):
    (viewed := Viewed("c2VjcmV0=x==")).feed(faulty_fleet(rng))
    path = f"/api/v1/incidents/{viewed.incidents()[0]['id']}/verdict"
    assert (
        viewed.client.post(
            path, json={"verdict": "fault"}, headers={"Authorization": "Bearer c2VjcmV0=x=="}
        ).status_code
        == 200
    )


def test_a_form_needs_the_token_each_time_so_no_other_site_can_send_one(viewed, id):
    path = f"/ui/incidents/{id}/verdict"
    assert "Set-Cookie" not in viewed.client.post(path, data={"verdict": "fault", "token": TOKEN}).headers
    assert viewed.client.post(path, data={"verdict": "normal"}).status_code == 401
    assert viewed.incidents()[0]["verdict"] == "fault"


def test_with_no_token_it_is_read_only_and_says_how_to_change_that(rng):
    (viewed := Viewed(token="")).feed(faulty_fleet(rng))
    id = viewed.incidents()[0]["id"]
    page = viewed.page(f"/ui/incidents/{id}")
    assert "FOMOSTREAM_API_TOKEN" in page
    assert "<form" not in page
    assert viewed.client.post(f"/ui/incidents/{id}/verdict", data={"verdict": "normal", "token": ""}).status_code == 401


@pytest.mark.parametrize(
    "body", [b"", b"normal", b"[]", b"\xff", b"{}", b'{"verdict": "fine"}', b'{"verdict": []}', b"[" * 3000]
)
def test_a_bad_body_is_told_what_is_wanted(viewed, id, body):
    answer = viewed.client.post(f"/api/v1/incidents/{id}/verdict", data=body, headers=BEARER)
    assert answer.status_code == 400
    assert "normal" in answer.json["error"]


@pytest.mark.parametrize("unknown", ["i000000000000", "p1-000000000000", "p" + "9" * 5000, "%ff"])
def test_an_unknown_incident_is_not_found(viewed, unknown):
    assert "no such incident" in json.loads(viewed.page(f"/api/v1/incidents/{unknown}", 404))["error"]
    assert "no such incident" in viewed.page(f"/ui/incidents/{unknown}", 404)
    path = f"/api/v1/incidents/{unknown}/verdict"
    assert viewed.client.post(path, json={"verdict": "normal"}, headers=BEARER).status_code == 404


def test_a_worker_that_has_not_started_does_not_say_that_all_is_well(viewed, id):
    viewed.live.held = {}
    assert "starting" in viewed.page("/api/v1/incidents", 503)
    assert "starting" in viewed.page(f"/ui/incidents/{id}", 503)
