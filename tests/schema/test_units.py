import numpy as np
import pytest

from fomostream.schema.cells import encode, with_quantities
from fomostream.schema.units import quantity

QUANTITIES = {
    **{"950 ms": 0.95, "950ms": 0.95, "2s": 2, "1.02 s": 1.02, "17 µs": 17e-6, "17us": 17e-6, "1.5 hour": 5400},
    **{"2.50 mins": 150, "1.5h": 5400, "12 h": 43200, "1m30s": 90, "2h 5m": 7500, "1.2e3 ms": 1.2, ".5 s": 0.5},
    **{"0B": 0, "512B": 512, "3 B": 3, "1.5KiB": 1536, "2 GiB": 2**31, "128Mi": 2**27, "1.2 kB": 1200, "3 MB": 3e6},
    **{"800 b/s": 800, "1.5 Mb/s": 1.5e6, "2 MiB/s": 2**21, "10 Gbps": 1e10, "1.2 kp/s": 1200, "90 km/h": 90},
    **{"1.2 K": 1200, "950K": 950e3, "3.4 Mil": 3.4e6, "1 Bil": 1e9, "80 req/s": 80, "1.2K req/s": 1200},
    **{"45%": 45, "45,5 %": 45.5, "-3°C": -3, "\u22123.5\xa0°C": -3.5, "21 ℃": 21, "21 \udcb0C": 21, "70 kg": 70},
    **{"9W": 9, "1.2 kW": 1200, "-1.2 MW": -1.2e6, "300 mW": 0.3, "12V": 12, "2 A": 2, "2.5A": 2.5, "12.5m": 12.5},
    **{"$5": 5, "-$1,234.50": -1234.5, "$-5": -5, "($7.25)": -7.25, "$1.2K": 1200, "$2B": 2e9, "US$ 3": 3},
    **{"1.234,50 €": 1234.5, "1\u202f234,5\xa0€": 1234.5, "3 k€": 3000, "CHF 1'200.50": 1200.5, "\udca312": 12},
    "1,234 ms": 1.234,
}
NAMES = [
    *("5G", "2A", "101A", "3B", "4K", "1st", "2nd", "12h", "08h", "17a", "250m", "3D", "1080p", "2x", "4471b", "007B"),
    *(
        "12 Main St",
        "12 EA",
        "1.2.3 s",
        "10-20 ms",
        "1.0-rc1",
        "10.0.0.1",
        "3/4",
        "$",
        "USD",
        "(5)",
        "-+5 s",
    ),
]


@pytest.mark.parametrize(("cell", "number"), QUANTITIES.items(), ids=ascii)
def test_a_quantity_is_its_number_in_the_base_unit(cell, number):
    assert quantity(cell) == number


@pytest.mark.parametrize("cell", NAMES)
def test_text_that_only_looks_like_a_quantity_is_none(cell):
    assert quantity(cell) is None


def test_cells_that_an_earlier_release_saved_as_text_become_today_s_numbers():
    saved = encode(["x"], ["slow", "5G", 3], 3)
    labels = saved.labels | {saved.values[0, 0]: "950 ms"}
    np.testing.assert_array_equal(with_quantities(saved.values, labels), encode(["x"], ["950 ms", "5G", 3], 3).values)
