"""Options named inside a message, so that each front end can spell them its own way.

    text = f"Pass {option('source_format', 'glove')}."
    as_flags(text)     # Pass --source-format glove.
    as_keywords(text)  # Pass source_format="glove".

`command` does the same for a whole call: `embcli edit m --fix`, or `embcli.edit("m", fix=True)`.
`retry` offers the user's own command line with changes, and only the console prints it.

The name and value travel between Unicode noncharacters. A token cannot imitate them, because
`escapes.quoted` and `escapes.display` write those characters as escapes.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

_START, _VALUE, _END = "\ufdd0", "\ufdd1", "\ufdd2"
_MENTION = f"{_START}([a-z_]+)(?:{_VALUE}([^{_END}]*))?{_END}"
_COMMAND = f"{_START}{_VALUE}([^{_END}]*){_END}"
_RETRY = f"{_START}{_START}([^{_END}]*){_END}"
# Numbers, and placeholders such as FILE, take no quotes in Python.
_UNQUOTED = r"-?[0-9.]+(?:e-?[0-9]+)?|[A-Z]+"


def option(name: str, value: object = None) -> str:
    """Name an option by its Python keyword. Pass True as the value of an on/off switch."""
    stated = "" if value is None else _VALUE + ("" if value is True else str(value))
    return f"{_START}{name}{stated}{_END}"


def command(name: str, source: str, **options: str | bool | None) -> str:
    """Name a whole call. Options that are None or False are left out."""
    import json

    given = {keyword: value for keyword, value in options.items() if value}
    return f"{_START}{_VALUE}{json.dumps([name, source, given])}{_END}"


def retry(**changes: object) -> str:
    """End a message with the command that was typed, changed so that it works.

    The keywords are options, `source`, `items`, another `command`, or arguments to be `renamed`.
    """
    import json

    return f"{_START}{_START}{json.dumps(changes)}{_END}"


def without_retry(text: str) -> tuple[str, dict[str, Any] | None]:
    """The message alone, and the changes of its `retry`."""
    found = re.search(_RETRY, text) if _START in text else None
    if not found:
        return text, None
    import json

    try:
        return text[: found.start()] + text[found.end() :], dict(json.loads(found[1]))
    except (TypeError, ValueError):  # Other text that happens to hold the marker characters.
        return text, None


def is_command(text: str) -> bool:
    template = text.template if isinstance(text, Message) else text
    return template.startswith(_START + _VALUE) and template.endswith(_END)


def flag_of(name: str) -> str:
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


def as_flags(text: str) -> str:
    text = text.template if isinstance(text, Message) else text
    if _START not in text:
        return text
    text = without_retry(text)[0]
    text = re.sub(_MENTION, lambda found: f"{flag_of(found[1])} {found[2] or ''}".rstrip(), text)
    return _spell_commands(text, _shell_line)


def as_keywords(text: str) -> str:
    def spell(found: re.Match[str]) -> str:
        name, value = found.groups()
        if not value:
            return f"{name}=" if value is None else f"{name}=True"
        return f"{name}={value}" if re.fullmatch(_UNQUOTED, value) else f'{name}="{value}"'

    if _START not in text:
        return text
    return _spell_commands(re.sub(_MENTION, spell, without_retry(text)[0]), _python_call)


def _spell_commands(text: str, spell: Callable[[str, str, dict[str, str | bool]], str]) -> str:
    if _START not in text:
        return text
    import json

    def spelled(found: re.Match[str]) -> str:
        try:
            return spell(*json.loads(found[1]))
        # Other text that happens to hold the marker characters.
        except (AttributeError, TypeError, ValueError):
            return found[0]

    return re.sub(_COMMAND, spelled, text)


def _shell_line(name: str, source: str, options: dict[str, str | bool]) -> str:
    import shlex

    def word(text: str) -> str:
        return f"./{text}" if text.startswith("-") else text  # so that a path is not read as a flag

    words = ["embcli", name, word(source)]
    for keyword, value in options.items():
        words.append("-o" if keyword == "output" else flag_of(keyword))
        words += [word(value)] if isinstance(value, str) else []
    return shlex.join(words)


def _python_call(name: str, source: str, options: dict[str, str | bool]) -> str:
    arguments = [repr(source), *(f"{keyword}={value!r}" for keyword, value in options.items())]
    return f"embcli.{name.replace('-', '_')}({', '.join(arguments)})"


def options_in(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name, _ in re.findall(_MENTION, text)))


def with_options_renamed(text: str, new_names: Mapping[str, str]) -> str:
    return re.sub(f"(?<={_START})[a-z_]+", lambda found: new_names.get(found[0], found[0]), text)


class Message(str):
    """Text in a result that may name options. It reads with keywords, and JSON gives it flags."""

    template: str

    def __new__(cls, template: str) -> "Message":
        template = template.template if isinstance(template, Message) else template
        message = super().__new__(cls, as_keywords(template))
        message.template = template
        return message
