"""The formula in the docs, against a key's real memory and against the Kubernetes manifest."""

import gc
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from fomostream.frames import from_table
from fomostream.preload import preload_kernels
from fomostream.settings import Settings

ROOT = Path(__file__).parent.parent
FORMULA = re.search(
    r"(\d+) MB \+ keys . \(([\d.]+) \+ ([\d.]+) . columns\) MB", (ROOT / "docs/monitoring.md").read_text()
)
PROCESS, KEY, COLUMN = map(float, FORMULA.groups())


@pytest.mark.parametrize(("columns", "swing"), [(3, 0), (3, 10), (20, 10)])
def test_a_full_key_takes_about_what_the_docs_say(rng, monkeypatch, columns, swing):
    monkeypatch.setattr("fomostream.stream.steady.MOST_IN_BACKGROUND", 0)
    beats = np.arange(17_000)
    values = rng.normal(size=(len(beats), columns)) + swing * np.sin(beats[:, None] * np.pi / 144)
    records = from_table(pd.DataFrame(values).assign(time=1.7e9 + 300 * beats))
    preload_kernels(Settings())
    (engine := Stream(Settings())).process(records.take(slice(9000)))
    tracemalloc.start()
    try:
        engine.process(records.take(slice(9000, None)))
        gc.collect()
        megabytes = tracemalloc.get_traced_memory()[0] / 1e6
    finally:
        tracemalloc.stop()
    assert 0.4 < megabytes / (KEY + COLUMN * (columns + 1)) <= 1


def test_the_manifest_has_the_memory_for_its_keys():
    folder = ROOT / "deploy" / "kubernetes"
    manifest = (folder / "deployment.yml").read_text()
    partitions, columns = map(int, re.search(r"for (\d+) partitions .* (\d+) columns", manifest).groups())
    keys = int(re.search(r"FOMOSTREAM_MAX_KEYS=(\d+)", (folder / "kustomization.yml").read_text())[1])
    limit = yaml.safe_load(manifest)["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"]
    assert PROCESS + partitions * keys * (KEY + COLUMN * columns) <= int(limit.removesuffix("Gi")) * 2**30 / 1e6
