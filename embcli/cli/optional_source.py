"""With --text, the source may be left out: the vocabulary is then made from the text."""

import re
import shlex
from pathlib import Path

import typer

from embcli.cli.help_pages import TYPED_ARGUMENTS
from embcli.commands.shared.items.given import Written
from embcli.commands.shared.opening import names_a_source
from embcli.core.errors import EmbcliError
from embcli.core.segment import has_unspaced_script

_SUFFIX = r"[^\s.]\.[a-z][a-z0-9]{1,11}$"
_SIZE = r"([0-9]+)x([0-9]+)|(?:torch\.)?(?:nn\.)?Embedding\(\D*([0-9]+),\D*([0-9]+).*"


def source_and_items(
    context: typer.Context, first: str | None, items: list[str] | None, is_text: bool
) -> tuple[str | None, Written]:
    """The source, or None if the first argument is a sentence, and the items."""
    if first is None and not is_text:
        context.fail('Missing argument SOURCE. Try sample:tiny, or --text "a sentence".')
    if first and not is_text and not names_a_source(first):
        _reject_if_not_meant_as_a_path(first, items or [], context.command_path)
    if first is None or not is_text or names_a_source(first):
        return first, Written.of(items)
    if _looks_like_a_path(first):
        if not items:
            raise EmbcliError(
                f"{first}: no such file or folder",
                "It looks like a path, so it was taken as the source. If it is the text, pipe it "
                f"in: echo {shlex.quote(first)} | {context.command_path} --text",
            )
        return first, Written.of(items)
    typed = context.meta[TYPED_ARGUMENTS]
    is_before_flag = typed.index(first) < typed.index("--text")
    is_one_word = len(first.split()) == 1 and not has_unspaced_script(first)
    # In `lookup my-modle --text "a sentence"`, the first argument is a mistyped source.
    if is_before_flag and (items or is_one_word):
        return first, Written.of(items)
    return None, Written.of([first, *(items or ())])


def _reject_if_not_meant_as_a_path(first: str, items: list[str], command: str) -> None:
    """Give a helpful error if a size, IDs or words were typed in place of the source."""
    if size := re.fullmatch(_SIZE, first):
        padding = re.search(r"padding_idx *= *(-?[0-9]+)", first)
        written = f"random:{size[1] or size[3]}x{size[2] or size[4]}"
        fix = f"For a new table, write {written}{f' --padding-idx {padding[1]}' if padding else ''}"
    elif re.fullmatch(r"[0-9]{1,9}(?:[ ,]+[0-9]{1,9})*", first):
        ids = re.findall(r"\b[0-9]{1,9}\b", " ".join([first, *items]))
        table = f"random:{max(map(int, ids)) + 1}x5"
        fix = f"The table comes before the IDs. For a new one, start with: {command} {table}"
    elif _looks_like_a_path(first, least_likeness=0.8):
        return
    else:
        fix = f'Check the path. For words with no table, write: {command} --text "the cat sat"'
    raise EmbcliError(f"{first}: no such file or folder", fix)


def _looks_like_a_path(text: str, least_likeness: float = 0.9) -> bool:
    """`least_likeness` is how similar the text must be to a file name in the working folder."""
    if re.search(rf"^(?:\.{{0,2}}|~)[/\\]\S|{_SUFFIX}", text):
        return True
    if len(text.split()) == 1 and re.search(r"[/\\]|^\w+:\S", text, re.ASCII):
        return True
    if len(text) > 255 or "\0" in text:
        return False
    from difflib import get_close_matches

    if "/" in text:
        return Path(text).parent.is_dir()
    names = [entry.name for entry in Path().iterdir()]
    return bool(get_close_matches(text, names, 1, least_likeness))
