"""Put the report together."""

from pathlib import Path

import jinja2
import numpy as np

from fomostream.errors import InputError
from fomostream.report.episodes import blamed_columns, find_episodes
from fomostream.report.plot import draw
from fomostream.report.scored import read_scored

LISTED_EPISODES = 20
TRACES = 4
# Columns are ranked by the reasons of this many of the highest scores.
RANKED_REASONS = 2000
TIME_TICKS = 6

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("fomostream.report", "."), autoescape=True)


def write_report(scored_file: Path, output: Path, title: str) -> None:
    scored = read_scored(scored_file)
    fields = scored.fields
    if fields.empty:
        raise InputError(f"{scored_file} holds no records")
    scores, reasons = fields["score"].to_numpy(float), fields["reason"].astype("string").fillna("")
    flagged = np.flatnonzero(fields["is_outlier"] == 1)
    episodes = find_episodes(flagged, scores)
    listed = episodes[:LISTED_EPISODES]
    highest = flagged[np.argsort(-scores[flagged])[:RANKED_REASONS]]
    panels = [("Outlier score", scores)]
    for name in blamed_columns(zip(reasons.iloc[highest], scores[highest], strict=True), scored.columns):
        if len(panels) <= TRACES and not np.isnan(values := scored.numbers(name)).all():
            panels.append((_printable(name)[:120], values))
    time_column = scored.time_column()
    times = scored.columns[time_column].fillna("") if time_column is not None else None
    ticks = [] if times is None else times.iloc[np.linspace(1, len(times), TIME_TICKS).astype(int) - 1]
    page = _TEMPLATES.get_template("page.html").render(
        title=title,
        statuses=fields["status"].value_counts().to_dict(),
        records=len(fields),
        flagged=len(flagged),
        episode_count=len(episodes),
        episodes=listed,
        scores=scores,
        reasons=reasons.iloc,
        times=None if times is None else times.iloc,
        figure=draw(panels, flagged, listed, [_printable(str(time))[:26] for time in ticks]),
    )
    output.write_text(page, encoding="utf-8", errors="replace")


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
