"""Where `edit` can mend a finding of `check`, the advice ends with the exact command."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from embcli.commands.check.result import CheckResult
from embcli.commands.shared.audit.added_rows import A_COPY, MADE_OF_OLD_ROWS, MADE_OF_PIECES
from embcli.commands.shared.audit.run import Ignored
from embcli.commands.shared.opening import is_stdin
from embcli.core.messages import Message, command
from embcli.core.options import OpenOptions
from embcli.core.urls import shown_name
from embcli.sources.word_order import misfit_advice

_SIZE_CODES = ("tokens-beyond-table", "head-mismatch")
_SETTING_CODES = ("config-mismatch", "tie-mismatch", "special-token-mismatch")
# Under-trained rows and norm outliers may hold something learnt, so never suggest resetting them.
_RESTART_CODES = ("untrained-added-tokens", "zero-rows", "duplicate-rows")
_INTRODUCTIONS = {
    "non-finite": "This reinitialises those rows in a copy:",
    "untrained-added-tokens": "First give each a better start, in a copy:",
    "zero-rows": "This reinitialises those rows in a copy:",
    "duplicate-rows": "This reinitialises all but the first of each group, in a copy:",
    **dict.fromkeys((*_SIZE_CODES, *_SETTING_CODES), "This mends it, in a copy:"),
}


def with_edit_commands(
    result: CheckResult, source: object, options: Mapping[str, Any], ignored: Ignored
) -> CheckResult:
    """`source` and `options` are those that `check` was given."""
    if (
        not isinstance(source, str | os.PathLike)
        or is_stdin(source)
        or _has_source_options(options)
    ):
        return result
    name = shown_name(os.fspath(source))
    # `edit` would also change the rows of a finding that the user asked to leave out.
    wanted = [
        finding
        for finding in result.findings
        if finding.code in _INTRODUCTIONS and finding.code not in ignored
        if finding.severity != "note" and not finding.inherited
    ]
    # No edit mends these, and one would hide them.
    is_hopeless = any(
        each.code == "tokenizer-broken" or "dim" in each._details for each in result.findings
    )
    is_misread = result._table is not None and misfit_advice(result._table)
    opened = result._table.source if result._table else None
    if not wanted or is_hopeless or is_misread or opened is None:
        return result
    from embcli.commands.edit.preview import mendable

    has_missing_rows = any(finding.code in _SIZE_CODES for finding in result.findings)
    can_mend = mendable(opened, [each._found for each in result.findings], has_missing_rows)
    output, advised = _new_name(name, opened.folder is not None), {}
    for finding in wanted:
        is_as_edit_would_start_it = (
            finding.code == "untrained-added-tokens"
            and _start_from_their_pieces(finding.ids.tolist(), result)
        )
        if is_as_edit_would_start_it or not can_mend(finding._found):
            continue
        restarts = finding.code in _RESTART_CODES
        call = command(
            "edit",
            name,
            output=output,
            fix=has_missing_rows or not restarts,
            reinit_finding=finding.code if restarts else None,
        )
        again = "Give `edit` the URL's login and query too. " * (name != os.fspath(source))
        prose = f"{finding._found.advice} {again}{_INTRODUCTIONS[finding.code]}"
        advised[finding] = replace(
            finding,
            advice=Message(f"{prose} `{call}`"),
            command=Message(call),
            _found=replace(finding._found, advice=prose),
        )
    return replace(result, findings=[advised.get(each, each) for each in result.findings])


def _has_source_options(options: Mapping[str, Any]) -> bool:
    """Whether `check` was given source options.

    `edit` takes none, so it would see another model.
    """
    usual = OpenOptions()
    return any(
        value is not None and (type(value) is not type(default) or value != default)
        for name, value in options.items()
        for default in [getattr(usual, name, None)]
        if name != "no_cache"
    )


def _start_from_their_pieces(ids: Sequence[int], result: CheckResult) -> bool:
    """Whether the rows are already made of old ones, as `edit` would make them."""
    reasons = {token.id: token.reason for token in result.added_tokens}
    return all(reasons.get(each) in (MADE_OF_PIECES, MADE_OF_OLD_ROWS, A_COPY) for each in ids)


def _new_name(name: str, is_folder: bool) -> str:
    """A free name beside a local source, or else in the working folder."""
    path, suffix = Path(name), "" if is_folder else ".safetensors"
    if not path.exists():
        path = Path(re.sub(r"(/[^/]+\.(safetensors|bin|json))?(@.*)?$", "", name, count=1))
        path = Path(path.name.rpartition(":")[2])
    elif is_folder and path.is_file():
        path = path.parent
    if path.name in ("", ".."):
        path = path.resolve()
    is_in_hub_cache = path.parent.name == "snapshots"
    if is_in_hub_cache or not os.access(path.parent, os.W_OK):
        path = Path("model" if is_in_hub_cache else path.name)
    stem = path.name if is_folder else path.stem
    endings = ("" if number == 1 else f"-{number}" for number in count(1))
    names = (path.parent / f"{stem}-fixed{ending}{suffix}" for ending in endings)
    return str(next(each for each in names if not os.path.lexists(each)))
