"""Options from a flag, then the environment, then the config file."""

import os
import tomllib
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from fomostream.settings import Settings, read_span

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

# Each has a table in the config file.
SERVERS = {"kafka": "Kafka", "prometheus": "Prometheus", "schema_registry": "schema registry"}


class CountOrDuration(click.ParamType):
    """A count of records, or a duration."""

    name = "count|duration"

    def __init__(self, word: str | None = None) -> None:
        """The `word` is allowed too."""
        self.word = word

    def convert(self, value: Any, parameter: click.Parameter | None, context: click.Context | None) -> Any:
        if isinstance(span := read_span(value), str) and span != self.word:
            self.fail(f"{value!r} is neither a whole number nor a duration such as 90m, 2h or 7d", parameter, context)
        return span


class Whole(click.types.StringParamType):
    """For an option that repeats. Its environment variable is one value, whatever spaces it has."""

    envvar_list_splitter = "\0"


def option(flag: str, **details: Any) -> Decorator:
    variable = "FOMOSTREAM_" + flag.split("/")[0].lstrip("-").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_default=True, **details)


def setting_options() -> dict[str, Decorator]:
    """For each setting that declares its own help."""
    options = {}
    for setting in fields(Settings):
        if "help" in setting.metadata:
            kind: Any = click.Choice(setting.metadata["choices"]) if "choices" in setting.metadata else None
            kind = CountOrDuration(setting.metadata.get("word")) if "span" in setting.metadata else kind
            flag = "--" + setting.name.replace("_", "-")
            options[setting.name] = option(flag, default=setting.default, type=kind, help=setting.metadata["help"])
    return options


def names(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in (text or "").split(",") if name.strip())


def joined(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> str | None:
    return ",".join(texts) if texts else None


def load_config(context: click.Context, parameter: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise click.BadParameter(f"{path} is not TOML: {error}") from None
    context.meta["config"] = path
    values = {name.replace("-", "_"): value for name, value in tables.items()}
    for server in SERVERS:
        if isinstance(values.get(server), dict):
            context.meta[server] = values.pop(server)
            # TOML cannot have both a table and a value of one name.
            if server != "kafka" and "url" in context.meta[server]:
                values[server] = context.meta[server].pop("url")
    # One file serves every command, and each takes the options that it has.
    commands = [*getattr(context.find_root().command, "commands", {}).values(), context.command]
    known = {each.name: each for command in commands for each in command.params if each.name != parameter.name}
    for name in values.keys() - known:
        raise click.BadParameter(f"{path} sets {name!r}, which is not one of: {', '.join(sorted(known))}")
    context.default_map = {}
    for name, value in values.items():
        if isinstance(value, dict):
            value = [f"{left}={right}" for left, right in value.items()]
        texts = [str(each) for each in (value if isinstance(value, list) else [value])]
        context.default_map[name] = texts if known[name].multiple else ",".join(texts)


def client_options(server: str, allowed: dict[str, type | list[str]]) -> dict[str, Any]:
    """From a table such as `[kafka]`, and FOMOSTREAM_KAFKA_*. There are no flags, so secrets stay out of `ps`."""
    context, prefix = click.get_current_context(), f"FOMOSTREAM_{server.upper()}_"
    given = context.meta.get(server, {})
    # Kubernetes sets variables with this prefix for a service called fomostream-kafka, so others are no error.
    given |= {name: os.environ[prefix + name.upper()] for name in allowed if prefix + name.upper() in os.environ}
    for name in given.keys() - allowed.keys():
        raise click.UsageError(f"the {SERVERS[server]} option {name!r} is not one of: {', '.join(allowed)}")
    options = {}
    for name, value in given.items():
        kind = allowed[name]
        reader = click.Choice(kind, case_sensitive=False) if isinstance(kind, list) else click.types.convert_type(kind)
        try:
            options[name] = reader.convert(value, None, context)
        except click.BadParameter:
            wanted = f"one of {', '.join(kind)}" if isinstance(kind, list) else f"of type {kind.__name__}"
            raise click.UsageError(f"the {SERVERS[server]} option {name} must be {wanted}") from None
    return options
