import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fomostream
from fomostream.cli import main
from fomostream.errors import InputError
from fomostream.frames import to_batch
from fomostream.io import plan_file
from fomostream.io.plan_file import PlanFile
from fomostream.keyed import Streams
from fomostream.settings import Routing, Settings
from fomostream.state.streams import dump_streams, restore_streams
from tests.helpers import DAY, HOUR, MONDAY, times
from tests.pivot.helpers import OPTIONS, historian

AT = np.arange(1500)


def plans(*windows):
    """Each is two minutes, a kind, and perhaps a pump."""
    rows = [(times(60 * start), times(60 * end), *rest) for start, end, *rest in windows]
    return pd.DataFrame(rows, columns=["start", "end", "kind", "pump"][: len(rows[0])])


def during(start, stop):
    return (start <= AT) & (stop > AT)


def pumps(**heats):
    frames = (pd.DataFrame({"time": times(60 * AT), "pump": name, "heat": heat}) for name, heat in heats.items())
    return pd.concat(frames).dropna().sort_values("time", kind="stable", ignore_index=True)


def opened(frame, planned, **options):
    """The pump, the kind and the first minute of each critical incident, and of each silence."""
    found = fomostream.incidents(frame, "pump", planned=planned, **options)
    found = found[(found.severity == "critical") | (found.kind == "silent")]
    return [
        (each.key["pump"], each.kind, (each.start.tz_localize(None) - MONDAY).seconds // 60)
        for each in found.itertuples()
    ]


@pytest.fixture
def heat(rng):
    return 55 + rng.normal(size=len(AT))


def test_maintenance_pages_only_for_other_keys_and_for_what_outlasts_it(heat):
    frame = pumps(a=heat - 40 * during(900, 960), b=heat - 40 * during(900, 960), c=heat - 40 * during(900, 990))
    planned = plans((900, 960, "maintenance", "b"), (900, 960, "maintenance", "c"))
    assert opened(frame, planned) == [("a", "outlier", 900), ("c", "outlier", 968)]


@pytest.mark.parametrize("start", [100, 900], ids=["in the warm-up", "after it"])
def test_what_happens_in_maintenance_changes_no_later_score(heat, start):
    planned, window = plans((start, start + 200, "maintenance")), during(start, start + 200)
    one, other = (fomostream.score(pumps(a=heat + by * window), "pump", planned=planned) for by in (0, -40))
    assert one.score[start + 200 :].notna().any()
    np.testing.assert_array_equal(one.score[start + 200 :], other.score[start + 200 :])


def test_a_counter_s_jump_and_a_cycle_that_has_gone_on_page_nobody(heat):
    total = np.cumsum(heat * ~during(900, 950)) + 1e5 * (AT >= 940)
    frame = pumps(total=total, cycle=heat + 8 * np.sin(AT / 97 * 2 * np.pi) - 40 * during(900, 950))
    assert {pump for pump, *_ in opened(frame, None)} == {"total", "cycle"}
    assert opened(frame, plans((900, 950, "maintenance"))) == []


def test_silence_counts_from_the_end_of_the_window(heat):
    back, late = (np.where(during(900, stop), np.nan, heat) for stop in (1100, 1200))
    planned = plans((900, 1100, "maintenance"))
    assert opened(pumps(a=heat, b=back, c=late), planned, forget_after="3h") == [("c", "silent", 899)]
    assert opened(pumps(b=back), planned) == []
    assert opened(pumps(c=late), planned) == [("c", "silent", 899)]


@pytest.mark.parametrize(("gain", "shift"), [(1, 0), (1, 10), (1, -4), (2, 0)])
@pytest.mark.parametrize("fault", [915, 1300])
def test_what_follows_a_change_is_normal_and_a_later_fault_pages(heat, gain, shift, fault):
    heat += 12 * during(fault, fault + 30) + 30 * during(900, 905)
    frame = pumps(a=np.where(AT >= 900, gain * heat + shift, heat))
    assert opened(frame, plans((900, 905, "change"))) == [("a", "outlier", fault)]


def test_deploys_that_change_nothing_change_no_score(heat):
    frame, planned = pumps(a=heat), plans(*((at, at, "deploy") for at in range(600, 1400, 200)))
    np.testing.assert_array_equal(
        fomostream.score(frame, "pump", planned=planned).score, fomostream.score(frame, "pump").score
    )


@pytest.mark.slow
def test_a_change_is_measured_given_the_inputs(heat, rng):
    frame = pumps(a=heat + 10 * (AT >= 900) + 12 * during(1200, 1230)).assign(load=rng.uniform(0, 10, len(AT)))
    frame.heat += 5 * frame.load
    assert opened(frame, plans((900, 900, "change")), inputs="load") == [("a", "outlier", 1200)]


def test_batches_and_restarts_change_nothing(heat, rng, tmp_path):
    frame = pumps(a=heat + 10 * (AT >= 900), b=np.where(during(500, 620), np.nan, heat), c=heat + 8 * np.sin(AT / 9))
    windows = plans((100, 130, "maintenance", ""), (900, 903, "change", ""), (500, 600, "maintenance", "b"))
    windows.to_csv(path := tmp_path / "planned.csv", index=False)

    def taken(cuts):
        saved, scores, lines = None, [], []
        for start, stop in pairwise([0, *cuts, len(frame)]):
            streams = Streams(Settings(), Routing("pump"), quiet=True)
            if saved:
                restore_streams(streams, saved)
            results = streams.process(to_batch(frame[start:stop], "pump")._replace(plans=PlanFile(path, "pump").plans))
            saved, scores, lines = dump_streams(streams), [*scores, *results.scores], lines + results.lines
        return np.array(scores).tobytes(), [(line.record, line.incident.id) for line in lines]

    whole = taken([])
    assert whole[1]
    assert taken(sorted({*rng.integers(1, len(frame), 10), *range(2575, 2625, 7)})) == whole


def test_it_works_on_pivoted_readings(rng):
    long, planned = historian(rng), plans((900, 1060, "maintenance", "b"))
    assert len(fomostream.incidents(long, **OPTIONS)) > len(fomostream.incidents(long, planned=planned, **OPTIONS)) == 0


@pytest.mark.slow
def test_a_backtest_keeps_to_it_at_each_sensitivity(heat, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pumps(a=heat - 40 * during(900, 960), b=np.where(during(900, 960), np.nan, heat)).to_csv("in.csv", index=False)
    plans((900, 960, "maintenance")).to_csv("planned.csv", index=False)
    pumps(a=heat, b=heat).to_csv("calm.csv", index=False)

    def critical(*arguments):
        ran = CliRunner().invoke(main, ["backtest", "--key", "pump", *arguments])
        return np.array(ran.stdout.partition("of those, critical")[2].split()[:3], int)

    # The keenest sensitivity asks for false incidents in a file this long.
    planned = critical("in.csv", "--planned", "planned.csv")
    assert (planned <= critical("calm.csv")).all()
    assert planned[1:].tolist() == [0, 0]
    assert (critical("in.csv") > planned).all()


def test_a_holiday_is_the_day_on_the_records_own_wall_clock(heat, run, tmp_path):
    (path := tmp_path / "planned.csv").write_text("start,end,kind\n2025-02-06,,holiday\n")
    stamps = times(300 * AT).tz_localize("-08:00")
    frame = pd.DataFrame({"time": stamps, "heat": heat - 40 * (stamps.day == 6) + 20 * during(1300, 1320)})
    assert run(frame.to_csv(index=False), "--planned", path, "--incidents", tmp_path / "lines").code == 0
    lines = map(json.loads, (tmp_path / "lines").read_text().splitlines())
    assert {line["first_record"] for line in lines if line["severity"] == "critical"} == {1300}


def test_a_stream_with_no_clock_is_an_error(heat):
    with pytest.raises(InputError, match="planned needs a time column"):
        fomostream.score(pd.Series(heat), planned=plans((1, 2, "change")))


@pytest.fixture
def read(tmp_path):
    def read(text, key="pump", **settings):
        (path := tmp_path / "planned.csv").write_bytes(text.encode())
        return PlanFile(path, key, Settings(**settings))

    return read


@pytest.mark.parametrize(
    ("text", "settings", "hours"),
    [
        ("start,end,kind,pump\n2025-02-03 06:00,2025-02-03 09:00,maintenance,7\n", {}, (6, 9)),
        ("\ufeffKIND;Start;End;Pump;Notes\r\n\r\nHoliday;03.02.2025;04.02.2025;7.0;a, b\r\n;;;;\r\n", {}, (0, 48)),
        ("start,end,kind\n# none yet\n2025-02-03 00:00:00,2025-02-03 00:00:00,holiday", {}, (0, 24)),
        ("start,end,kind\n03/02/2025,,holiday\n", {"date_order": "dmy", "timezone": "Europe/Berlin"}, (-1, 23)),
        ("start,end,kind\n2025-02-03T06:00+02:00,,deploy\n", {"timezone": "Asia/Tokyo"}, (4, 4)),
        ("start,end,kind\n1738540800,1738544400000,change\n", {}, (0, 1)),
    ],
)
def test_a_file_is_read_as_people_save_it(read, text, settings, hours):
    line = read(text, **settings).plans.timeline("7", 0)
    assert [*line.starts, *line.ends] == [MONDAY.timestamp() + HOUR * each for each in hours]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must be CSV"),
        ("start,kind\n2025-02-03,change\n", "no column 'end'"),
        ("start,end,kind,pmup\n2025-02-03,,change,a\n", "'pmup', which is no column of the key"),
        ("start,end,kind\n2025-02-03,,change\n2025-02-03,,mainten", "line 3: kind is 'mainten'"),
        ("start,end,kind\n2025-02-03,,change\n2025-02-04,2025-0", "line 3: it has 2 cells"),
        ("start,end,kind\n2025-02-03 10:00,,maintenance\n", "line 2: it must end after"),
        ("start,end,kind\n2025-02-03 10:00,2025-02-03 09:00,change\n", "line 2: it must end after"),
        ("start,end,kind\n2025-02-03 10:00,11:00,change\n", "line 2: end is '11:00'"),
        ("start,end,kind\n45691,45692,holiday\n", "line 2: start is '45691'"),
        ("start,end,kind\n03/02/2025,,holiday\n", "line 2: .* --date-order"),
    ],
)
def test_a_bad_file_is_an_error_that_names_the_place(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_labels_and_parts_of_a_key_select(read):
    for key in "series", "site,pump":
        found = read("start,end,kind,site,pump\n2025-02-03,,holiday,x,\n2025-02-04,,holiday,y,a\n", key).plans
        names = '{pump="a", site="x"}', '{pump="a", site="y"}', '{pump="b", site="y"}'
        assert [found.timeline(name, 0).starts for name in names] == [
            [MONDAY.timestamp()],
            [MONDAY.timestamp() + DAY],
            [],
        ]


def test_an_edit_is_taken_once_it_rests_and_a_bad_one_keeps_the_last_good(read, monkeypatch):
    monkeypatch.setattr(plan_file, "REST_SECONDS", 0)
    monkeypatch.setattr(plan_file.log, "warning", (warnings := []).append)
    file = read("start,end,kind\n")
    read("start,end,kind\n2025-02-03,,holiday\n")
    assert [len(file.current().windows) for _ in range(2)] == [0, 1]
    for edit in lambda: file.path.write_text("start,end,kind\n2025-02-03,,holi"), file.path.unlink:
        edit()
        assert [len(file.current().windows) for _ in range(3)] == [1, 1, 1]
    assert len(warnings) == 2 and "line 2" in warnings[0]
