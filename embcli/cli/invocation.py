"""The command that was typed, from which a corrected one or the lesson's next one is written."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from embcli.commands.shared.items.written import ItemOptions
from embcli.core.escapes import shell_word
from embcli.core.messages import flag_of
from embcli.core.options import OpenOptions
from embcli.core.urls import shown_name


class Invocation:
    def __init__(self, name: str, arguments: dict[str, Any], options: dict[str, Any]) -> None:
        """`arguments` are those that go by position, in order. `options` holds only those typed."""
        self._name, self._arguments, self._options = name, arguments, options

    def changed(self, changes: Mapping[str, Any]) -> str | None:
        """The command line with the changes of `messages.retry`. None if it cannot be repeated."""
        changes = dict(changes)
        name, renamed = changes.pop("command", self._name), changes.pop("renamed", {})
        arguments = {key: changes.pop(key, value) for key, value in self._arguments.items()}
        items = [renamed.get(item, item) for item in arguments.pop("items", None) or ()]
        arguments = {
            key: renamed.get(value, value) if isinstance(value, str) else value
            for key, value in arguments.items()
        }
        options = self._options
        if name != self._name:
            items = [] if items == ["-"] else items
            options = self._for_the_same_input(bool(items))
        source = arguments.get("source")
        if renamed and not {*renamed.values()} & {*items, *map(str, arguments.values())}:
            return None  # The mistake is in an option or in piped items.
        if source == "-" or ("source" in arguments and not (source or items)):
            return None
        words = ["embcli", name]
        for value in arguments.values():
            words += map(shown_name, [value] if isinstance(value, str) else value or ())
        options = {**options, **changes}
        words += ["--text"] if options.pop("text", None) else []
        flags = [word for key, value in options.items() for word in _written(key, value)]
        has_dash = any(item.startswith("-") and item != "-" for item in items)
        words += [*flags, "--", *items] if has_dash else [*items, *flags]
        return " ".join(map(shell_word, words))

    def _for_the_same_input(self, has_items: bool) -> dict[str, Any]:
        groups = (OpenOptions, ItemOptions) if has_items else (OpenOptions,)
        shared = {each.name for group in groups for each in fields(group)}
        shared -= {"metadata", "metadata_key"}
        options = {name: value for name, value in self._options.items() if name in shared}
        # The commands that run torch need a row for every item.
        return options | ({"missing": "skip"} if options.get("missing") == "zero" else {})


def _written(name: str, value: Any) -> list[str]:
    flag = "-o" if name == "output" else flag_of(name)
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    values = value if isinstance(value, list | tuple) else [value]
    return [word for each in values for word in (flag, shown_name(str(each)))]
