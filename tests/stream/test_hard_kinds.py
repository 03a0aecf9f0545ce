"""Faults that only one or two statistics see, and habits that look like faults."""

import numpy as np
import pandas as pd
import pytest

import fomostream
from tests.helpers import DAY, HOUR, autoregressive, noisy, office, times


def paged(seconds, fault, since, **columns):
    """Whether an incident opens during the fault, and how many others open from that second on."""
    opened = fomostream.incidents(pd.DataFrame({"time": times(seconds), **columns})).record.to_numpy(int)
    is_after = np.convolve(fault, np.ones(13))[opened] > 0
    return fault[opened].any(), np.count_nonzero(~is_after & (seconds[opened] >= since))


def between(values, low, high):
    return (values >= low) & (values < high)


@pytest.mark.parametrize(("leak", "is_paged"), [((0.2, 0.3), True), ((0.01, 0.02), False)])
def test_a_flow_that_no_longer_returns_to_zero_pages_unless_by_a_hair(rng, leak, is_paged):
    seconds = np.arange(0, 15 * DAY, 300)
    fault = seconds >= 14.5 * DAY
    flow = (rng.random(len(seconds)) < 0.2) * rng.gamma(3, 1, len(seconds)) + fault * rng.uniform(*leak, len(seconds))
    assert paged(seconds, fault, 7 * DAY, flow=flow) == (is_paged, 0)


def test_a_queue_that_no_longer_drains_pages(rng):
    seconds = np.arange(0, 4 * DAY, 60)
    fault = seconds >= 3.9 * DAY
    depth = rng.poisson(40 * rng.random(len(seconds))) * (np.arange(len(seconds)) % 10 > 2) + 3 * fault
    assert paged(seconds, fault, DAY, depth=depth) == (True, 0)


def test_a_ratio_is_judged_by_the_count_behind_it(rng):
    seconds = np.arange(0, 21 * DAY, 300)
    requests = 1 + rng.poisson(5 + 800 * np.exp(-(((seconds % DAY / HOUR - 14) / 3.5) ** 2)))
    fault = between(seconds, 19.55 * DAY, 19.65 * DAY)
    failed = rng.binomial(requests, np.where(fault, 0.12, 0.02))
    is_paged, false = paged(seconds, fault, 7 * DAY, requests=requests, error_rate=failed / requests)
    assert is_paged
    assert false <= 2


@pytest.mark.parametrize(("earliest", "size"), [(2, 200), (23, 200), (4, -40)])
def test_a_job_that_starts_when_it_can_is_learned_and_the_same_at_noon_pages(rng, earliest, size):
    seconds = np.arange(0, 28 * DAY, 300)
    fault = between(seconds, 26.5 * DAY, 26.5 * DAY + 1800)
    starts = DAY * np.arange(28) + HOUR * rng.uniform(earliest, earliest + 2, 28)
    runs = between(seconds[:, None], starts, starts + 1800).any(axis=1)
    is_paged, false = paged(seconds, fault, 10 * DAY, load=rng.normal(50 + size * (runs | fault)))
    assert is_paged
    assert false <= 1


@pytest.mark.parametrize("has_days", [True, False])
@pytest.mark.parametrize("end", ["is_month_start", "is_month_end"])
def test_an_end_of_the_month_is_learned_and_the_same_in_its_middle_pages(rng, end, has_days):
    seconds = np.arange(0, 300 * DAY, HOUR)
    fault = between(seconds, 285 * DAY, 286 * DAY)
    usual = office(seconds % DAY) if has_days else 50
    rows = noisy(rng, usual * np.where(getattr(times(seconds), end) | fault, 3, 1))
    is_paged, false = paged(seconds, fault, 150 * DAY, rows=rows)
    assert is_paged
    assert false <= 1


def test_a_coarse_sensor_that_sticks_pages(rng):
    seconds = np.arange(5000) * 60
    heat, fault = (20 + 2 * autoregressive(rng, 5000, 1, 0.99)[:, 0]).round(), np.arange(5000) >= 4600
    is_paged, false = paged(seconds, fault, 2000 * 60, heat=np.where(fault, 20, heat))
    assert is_paged
    assert false <= 2


@pytest.mark.parametrize(("name", "lowest"), [("wind_direction", 0), ("vane", 0), ("vane", -180)])
def test_an_angle_is_next_to_itself_across_its_seam(rng, name, lowest):
    angle = 15 * autoregressive(rng, 3000, 1)[:, 0] + 90 * between(np.arange(3000), 2800, 2830)
    frame = pd.DataFrame({name: angle % 360 + lowest})
    scored = fomostream.score(frame, bands=[name])
    assert scored.is_outlier[2800:2830].all()
    assert scored.is_outlier[1000:2800].mean() < 0.02
    assert (scored[name] - scored[f"{name}_expected"])[1000:2800].abs().max() < 40


def test_a_wind_that_first_passes_north_late_is_no_news_if_its_name_tells(rng):
    frame = pd.DataFrame({"wind_dir": (np.linspace(250, 420, 3000) + rng.normal(0, 4, 3000)) % 360})
    assert fomostream.score(frame).is_outlier[1800:2200].mean() < 0.03


def test_a_machine_that_is_off_or_at_about_350_is_no_angle(rng):
    power = np.where(np.arange(2000) % 50 < 25, 0, rng.normal(355, 1, 2000))
    power[1830:1835] = 0
    assert fomostream.score(pd.DataFrame({"power": power})).is_outlier[1830]
