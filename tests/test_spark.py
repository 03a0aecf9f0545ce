import re
import sys
from pathlib import Path

import numpy as np
import pytest

import fomostream
from tests.paging.helpers import fleet


def test_the_manual_s_recipe_gives_the_scores_of_one_machine(rng, monkeypatch):
    sql = pytest.importorskip("pyspark.sql")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    manual = (Path(__file__).parent.parent / "docs" / "python.md").read_text()
    recipe = re.search(r"(?s)### On Spark.*?```python\n(.*?)```", manual)[1]
    frame = fleet(rng, 3, 600).rename(columns={"time": "ts"})
    settings = {"spark.ui.enabled": False, "spark.sql.session.timeZone": "UTC", "spark.sql.shuffle.partitions": 2}
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        exec(recipe, names := {"history": spark.createDataFrame(frame.sample(frac=1, random_state=0))})
        scored = names["scored"].orderBy("pump", "ts").toPandas()
    expected = fomostream.score(frame, key="pump").sort_values(["pump", "ts"])
    assert expected.is_outlier.any()
    np.testing.assert_allclose(scored.score, expected.score, rtol=1e-4)
    assert scored.reason.tolist() == expected.reason.tolist()
