"""The text in a model's settings: tokens' names, prompts and chat templates."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from embcli.commands.edit.new_tokens import is_word
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option

Path = tuple[str, ...]  # the keys that lead to a value

_PROMPT_KEYS = r"prompt|prefix|suffix|template|instruction|stop"
_NAME_KEYS = r"token(?!izer)|_to_id|vocabulary_map"
_JINJA_TAG = r"{[{%#].*?[}%#]}"
_BREAKS_A_TEMPLATE = r"""['"\\]|{[{%#]"""


def strings_in(value: Any, path: Path = (), with_keys: bool = True) -> Iterator[tuple[Path, str]]:
    """Every string, and every key that may be a token."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for each in value:
            yield from strings_in(each, path, with_keys)
    elif isinstance(value, dict):
        for key, each in value.items():
            if with_keys and _may_be_token(key, each):
                yield path, key
            yield from strings_in(each, (*path, key), with_keys)


def is_template(path: Path, text: str) -> bool:
    return "chat_template" in path or re.search("{[{%]", text) is not None


def is_prompt(path: Path, text: str) -> bool:
    """Whether the model may be given this text. Other strings are names, such as "gelu"."""
    return bool(re.search(_PROMPT_KEYS, " ".join(path), re.IGNORECASE) or re.search(r"\s", text))


def texts_in_template(template: str) -> Iterator[str]:
    """The words that it can put around a conversation, on any branch."""
    yield from ("system", "user", "assistant")
    for part in re.split(f"({_JINJA_TAG})", template, flags=re.DOTALL):
        is_code = part.startswith(("{{", "{%", "{#"))
        literals = [found[2] for found in re.finditer(r"""(['"])(.*?)\1""", part, re.DOTALL)]
        yield from (text.replace("\\n", "\n") for text in (literals if is_code else [part]))


class Renamer:
    """Finds the renamed tokens in text, and writes their new names.

    A marker such as <tool> is a token wherever it stands. A plain word is one only in a prompt or
    under a key about tokens: elsewhere it may be an option's value, or a template's code.
    """

    def __init__(self, renames: Mapping[str, str], added: Iterable[str]) -> None:
        self._renames = renames
        # A longer token that holds a renamed one, as <s>NOTUSED does, is matched first, and stays.
        longer = (t for t in (*added, *renames.values()) if any(name in t for name in renames))
        names = sorted({*renames, *longer}, key=len, reverse=True)
        self._pattern = "|".join(map(_pattern_for, names)) or "(?!)"
        markers = (name for name in names if not _is_plain_word(name))
        self._escaped_pattern = "|".join(map(_escaped_pattern_for, markers)) or "(?!)"

    def in_text(self, text: str, words_too: bool = True) -> str:
        def new_name(found: re.Match[str]) -> str:
            is_followed = words_too or not _is_plain_word(found[0])
            return self._renames.get(found[0], found[0]) if is_followed else found[0]

        return re.sub(self._pattern, new_name, text)

    def in_template(self, template: str) -> str:
        """Refuses a rename after which the template would not write the new name."""
        for old in self._renames:
            if _is_put_together(old, template):
                raise EmbcliError(
                    f"the chat template puts {quoted(old)} together from the name of a role, so "
                    "it would still write the old name",
                    "Write that token out in the template first, or keep its name.",
                )
        for new in map(self._renames.__getitem__, self.names_in(template, self._renames)):
            if re.search(_BREAKS_A_TEMPLATE, new):
                raise EmbcliError(
                    f"{option('rename')}: {quoted(new)} would break the chat template",
                    "Choose a name with no quote, backslash, {{, {% or {#.",
                )
        return self.in_text(template, words_too=False)

    def in_settings(self, value: Any, path: Path = ()) -> Any:
        if isinstance(value, list):
            return [self.in_settings(each, path) for each in value]
        if isinstance(value, dict):
            keys = (
                self.in_settings(k, path) if _may_be_token(k, v) else k for k, v in value.items()
            )
            values = (self.in_settings(each, (*path, key)) for key, each in value.items())
            return dict(zip(keys, values, strict=True))
        if not isinstance(value, str):
            return value
        if is_template(path, value):
            return self.in_template(value)
        return self._in_regex(self.in_text(value, _is_about_tokens(path, value)))

    def _in_regex(self, regex: str) -> str:
        r"""A setting that parses the model's answers spells <|end|> as <\|end\|>."""

        def new_name(found: re.Match[str]) -> str:
            new = self._renames.get(found[0].replace("\\", "")) if "\\" in found[0] else None
            return found[0] if new is None else re.escape(new)

        return re.sub(self._escaped_pattern, new_name, regex)

    def names_in(self, text: str, wanted: Collection[str]) -> list[str]:
        return [name for name in re.findall(self._pattern, text) if name in wanted]

    def left_in(self, settings: Any, wanted: Collection[str]) -> Iterator[tuple[Path, str]]:
        """Where the settings may still hold one of those old names."""
        for path, text in strings_in(settings):
            unescaped = re.sub(r"\\+(?=[^\w\\])", "", text)
            for name in self.names_in(text, wanted) or self.names_in(unescaped, wanted):
                if name == text or not _is_plain_word(name) or _is_about_tokens(path, text):
                    yield path, name


def _may_be_token(key: str, value: Any) -> bool:
    """A key that is spelled as a name is one only if it has a number, as in a vocabulary."""
    return type(value) in (int, float) or not re.fullmatch(r"[\w.-]*", key)


def _is_about_tokens(path: Path, text: str) -> bool:
    return is_prompt(path, text) or re.search(_NAME_KEYS, " ".join(path)) is not None


def _is_plain_word(token: str) -> bool:
    return is_word(token.strip() or token)


def _pattern_for(token: str) -> str:
    if not _is_plain_word(token):
        return re.escape(token)
    return (r"(?<!\w)" if token[0] != " " else "") + re.escape(token) + r"(?!\w)"


def _escaped_pattern_for(token: str) -> str:
    return "".join(each if each.isalnum() else rf"\\?{re.escape(each)}" for each in token)


def _is_put_together(token: str, template: str) -> bool:
    """As in '<|' + message.role + '|>', or <|{{ message.role }}|>."""
    found = re.fullmatch(r"(\W+)(?:system|user|assistant|tool)\W+", token, re.IGNORECASE)
    return bool(found and re.search(re.escape(found[1]) + r"""(?:['"]\s*[+~]|{{)""", template))
