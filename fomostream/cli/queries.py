"""Read `--query`: one PromQL expression, or several with names."""

import re

import click

# No expression begins so: `a == b` compares, and the `=` of a label is within braces.
_NAMED = re.compile(r"(?s)\s*(\w[\w.-]*)\s*=(?![=~])(.*)")
# PromQL has semicolons only in its strings and comments.
_ONE = re.compile(r"""(?s)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|#[^\n]*|[^;])+""")
# Every record has these.
_TAKEN = ("time", "series")


def read_queries(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """By name. A lone query needs none, and is then under ""."""
    given = [one for text in texts for one in _ONE.findall(text) if one.strip()]
    queries: dict[str, str] = {}
    for text in given:
        name, query = (found[1], found[2].strip()) if (found := _NAMED.fullmatch(text)) else ("", text)
        if not name and len(given) > 1:
            raise click.BadParameter(f"each of several queries needs a name for its column, as in NAME={text.strip()}")
        if name in queries:
            raise click.BadParameter(f"two queries are both called {name}")
        if name in _TAKEN:
            raise click.BadParameter(f"each record has a field called {name}, so give the query another name")
        if not query:
            raise click.BadParameter(f"the query {name} is empty")
        queries[name] = query
    return queries
