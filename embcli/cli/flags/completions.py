"""The values that Tab offers after an option whose choices typer does not know."""

from typing import Any

import typer


def tensor_names(context: typer.Context, incomplete: str) -> list[str]:
    from embcli.commands.shared.choices import tensor_choices

    given: list[Any] = [context.params.get("source"), *context.args]
    source = next((each for each in given if isinstance(each, str)), None)
    return [name for name in tensor_choices(source) if name.startswith(incomplete)]


def format_names(incomplete: str) -> list[str]:
    from embcli.commands.shared.choices import format_choices

    return [name for name in format_choices() if name.startswith(incomplete)]
