"""With --text, the source may be left out: the vocabulary is then made from the text."""

import re
from pathlib import Path
from typing import Annotated

import typer

from embcli.api.items.given import Written
from embcli.api.opening import names_a_source
from embcli.cli.flags.source_flags import SOURCE_HELP
from embcli.cli.help_pages import TYPED_ARGUMENTS
from embcli.core.segment import has_unspaced_script

OptionalSource = Annotated[
    str | None,
    typer.Argument(
        metavar="[SOURCE]", help=f"{SOURCE_HELP} Leave it out to make a vocabulary from --text."
    ),
]

_SUFFIX = r"[^\s.]\.[a-z][a-z0-9]{1,11}$"


def source_and_items(
    context: typer.Context, first: str | None, items: list[str] | None, is_text: bool
) -> tuple[str | None, Written]:
    """The source, or None if the first argument is a sentence, and the items."""
    if first is None and not is_text:
        context.fail('Missing argument SOURCE. Try sample:tiny, or --text "a sentence".')
    if first is None or not is_text or names_a_source(first) or _looks_like_a_path(first):
        return first, Written.of(items)
    typed = context.meta[TYPED_ARGUMENTS]
    is_before_flag = typed.index(first) < typed.index("--text")
    is_one_word = len(first.split()) == 1 and not has_unspaced_script(first)
    # In `lookup my-modle --text "a sentence"`, the first argument stands where a source does.
    if is_before_flag and (items or is_one_word):
        return first, Written.of(items)
    return None, Written.of([first, *(items or ())])


def _looks_like_a_path(text: str) -> bool:
    if re.search(rf"^(?:\.{{0,2}}|~)[/\\]\S|{_SUFFIX}", text):
        return True
    if len(text.split()) == 1 and re.search(r"[/\\]|^\w+:\S", text, re.ASCII):
        return True
    if len(text) > 255 or "\0" in text:
        return False
    from difflib import get_close_matches

    if "/" in text:
        return Path(text).parent.is_dir()
    return bool(get_close_matches(text, [entry.name for entry in Path().iterdir()], 1, 0.9))
