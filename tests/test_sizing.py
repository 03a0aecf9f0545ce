"""The formula in the docs, against a key's real memory and against the Kubernetes manifest."""

import gc
import mmap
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
from tests.helpers import Stream

ROOT = Path(__file__).parent.parent
SIZING = (ROOT / "docs/monitoring.md").read_text()
FORMULA = re.search(r"(\d+) MB \+ keys . \(([\d.]+) \+ ([\d.]+) . columns\) MB", SIZING)
PROCESS, KEY, COLUMN = map(float, FORMULA.groups())
TABLE, TABLE_COLUMN = map(float, re.search(r"\| ([\d.]+) \+ ([\d.]+) . columns MB for each key", SIZING).groups())


def written_bytes(block):
    pages = np.unique(np.flatnonzero(block.written_lines()) * 64 // mmap.PAGESIZE)
    return len(pages) * mmap.PAGESIZE + block.cells.nbytes


@pytest.mark.parametrize(("columns", "has_order"), [(1, True), (8, True), (8, False)])
def test_a_full_key_takes_about_what_the_docs_say(rng, columns, has_order):
    beats = np.arange(10_000)
    values = rng.normal(size=(len(beats), columns)) + 10 * has_order * np.sin(beats[:, None] * np.pi / 144)
    records = from_table(pd.DataFrame(values).assign(time=1.7e9 + 300 * beats))
    preload_kernels(Settings())
    (stream := Stream(Settings())).process(records.take(slice(5000)))
    tracemalloc.start()
    try:
        stream.process(records.take(slice(5000, None)))
        gc.collect()
        megabytes = (tracemalloc.get_traced_memory()[0] + written_bytes(stream.key.block)) / 1e6
    finally:
        tracemalloc.stop()
    allowed = KEY + COLUMN * columns + (not has_order) * (TABLE + TABLE_COLUMN * columns)
    assert 0.6 < megabytes / allowed <= 1, megabytes


def test_the_manifest_has_the_memory_for_its_keys():
    folder = ROOT / "deploy" / "kubernetes"
    manifest = (folder / "deployment.yml").read_text()
    partitions, columns = map(int, re.search(r"for (\d+) partitions .* (\d+) columns", manifest).groups())
    keys = int(re.search(r"FOMOSTREAM_MAX_KEYS=(\d+)", (folder / "kustomization.yml").read_text())[1])
    limit = yaml.safe_load(manifest)["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"]
    assert PROCESS + partitions * keys * (KEY + COLUMN * columns) <= int(limit.removesuffix("Gi")) * 2**30 / 1e6
