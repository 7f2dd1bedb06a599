"""Options named inside a message, so that each front end can spell them its own way.

    text = f"Pass {option('source_format', 'glove')}."
    as_flags(text)     # Pass --source-format glove.
    as_keywords(text)  # Pass source_format="glove".

The name and value travel between Unicode noncharacters. A token cannot imitate them, because
`escapes.quoted` and `escapes.display` write those characters as escapes.
"""

import re
from collections.abc import Mapping

_START, _VALUE, _END = "\ufdd0", "\ufdd1", "\ufdd2"
_MENTION = f"{_START}([a-z_]+)(?:{_VALUE}([^{_END}]*))?{_END}"
# Numbers, and placeholders such as FILE, take no quotes in Python.
_UNQUOTED = r"-?[0-9.]+(?:e-?[0-9]+)?|[A-Z]+"


def option(name: str, value: object = None) -> str:
    """Name an option by its Python keyword. Pass True as the value of an on/off switch."""
    stated = "" if value is None else _VALUE + ("" if value is True else str(value))
    return f"{_START}{name}{stated}{_END}"


def flag_of(name: str) -> str:
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


def as_flags(text: str) -> str:
    text = text.template if isinstance(text, Message) else text
    if _START not in text:
        return text
    return re.sub(_MENTION, lambda found: f"{flag_of(found[1])} {found[2] or ''}".rstrip(), text)


def as_keywords(text: str) -> str:
    def spell(found: re.Match[str]) -> str:
        name, value = found.groups()
        if not value:
            return f"{name}=" if value is None else f"{name}=True"
        return f"{name}={value}" if re.fullmatch(_UNQUOTED, value) else f'{name}="{value}"'

    return re.sub(_MENTION, spell, text) if _START in text else text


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
