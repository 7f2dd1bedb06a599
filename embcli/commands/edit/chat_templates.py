"""The tokens and the text in a chat template, which is read as Jinja source and never run."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from embcli.commands.edit.new_tokens import is_word
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import warn

_JINJA_SYNTAX = r"""['"\\]|{[{%#]"""


def template_texts(templates: Iterable[str]) -> Iterator[str]:
    """The words that a chat template puts around a conversation, which no corpus holds."""
    for template in templates:
        yield from ("system", "user", "assistant")
        for part in re.split(r"({[{%#].*?[}%#]})", template, flags=re.DOTALL):
            is_code = part.startswith(("{{", "{%", "{#"))
            literals = [found[2] for found in re.finditer(r"""(['"])(.*?)\1""", part, re.DOTALL)]
            yield from (text.replace("\\n", "\n") for text in (literals if is_code else [part]))


def rename_in_template(template: str, renames: Mapping[str, str]) -> str:
    """A token that is an ordinary word is left, as it may be part of the template's code."""
    names = sorted((name for name in renames if not _is_plain_word(name)), key=len)
    pattern = "|".join(map(re.escape, reversed(names)))
    return re.sub(pattern, lambda found: renames[found[0]], template) if names else template


def check_renames(templates: Collection[str], renames: Mapping[str, str]) -> None:
    """Refuse a rename after which a template would not write the new name."""
    for template in templates:
        for old, new in renames.items():
            if _is_put_together(old, template):
                raise EmbcliError(
                    f"the chat template puts {quoted(old)} together from the name of a role, so "
                    "it would still write the old name",
                    "Write that token out in the template first, or keep its name.",
                )
            if old not in template:
                continue
            if _is_plain_word(old):
                warn(f"{quoted(old)} may be code in the chat template, so it is not renamed there")
            elif re.search(_JINJA_SYNTAX, new):
                raise EmbcliError(
                    f"{option('rename')}: {quoted(new)} would break the chat template",
                    "Choose a name with no quote, backslash, {{, {% or {#.",
                )


def _is_plain_word(token: str) -> bool:
    return is_word(token.strip() or token)


def _is_put_together(token: str, template: str) -> bool:
    """As in '<|' + message.role + '|>', or <|{{ message.role }}|>."""
    found = re.fullmatch(r"(\W+)(?:system|user|assistant|tool)\W+", token, re.IGNORECASE)
    return bool(found and re.search(re.escape(found[1]) + r"""(?:['"]\s*[+~]|{{)""", template))
