"""Audit a model before training, before a release, or in CI."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from embcli.commands.check.edit_advice import with_edit_commands
from embcli.commands.check.result import CheckFinding, CheckResult
from embcli.commands.shared.audit import CODES, Audit, audit
from embcli.commands.shared.audit.gather import one_table, whole_model
from embcli.commands.shared.audit.input_counts import InputCounts
from embcli.commands.shared.audit.run import Ignored, against_baseline
from embcli.commands.shared.calls import command, pick
from embcli.commands.shared.opening import SourceLike, is_stdin, source_of, table_of
from embcli.commands.shared.options import CorpusField, DataEncoding, DataMember, SourceArgument
from embcli.core.errors import EmbcliError, UnusedOptionError, reject_unused
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.options import OpenOptions, Option
from embcli.core.table import Table
from embcli.sources.models.model_facts import AuditedModel

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords

__all__ = ["CheckFinding", "CheckResult", "check"]


@command(
    OpenOptions,
    examples=[
        "embcli check sample:vocab --input sample:batch",
        "embcli check hf:openai-community/gpt2 --verify",
        "embcli check hf:distilbert/distilgpt2 --strict --baseline hf:openai-community/gpt2",
    ],
)
def check(
    source: SourceArgument,
    *,
    input: Annotated[
        str | os.PathLike[str] | Sequence[Any] | None,
        Option(
            "Also check a data set: IDs on each line, records with input_ids, or a corpus.", "FILE"
        ),
    ] = None,
    text: Annotated[
        bool | str | Sequence[str], Option("The data set is text to be tokenised.")
    ] = False,
    baseline: Annotated[
        "SourceLike | None",
        Option(
            "The model that this was made from: compare the two, and excuse what it has too.",
            "SOURCE",
        ),
    ] = None,
    strict: Annotated[bool, Option("Fail on warnings too.")] = False,
    ignore: Annotated[
        str | Sequence[str],
        Option("Leave out a finding, or some rows of it: CODE:ID,ID.", "CODE", many=True),
    ] = (),
    verify: Annotated[
        bool, Option("Run a causal language model on the under-trained tokens.")
    ] = False,
    device: Annotated[str | None, Option("Where `verify` runs the model, such as cuda.")] = None,
    field: CorpusField = None,
    data_encoding: DataEncoding = None,
    data_member: DataMember = None,
    full: bool = False,
    **options: "Unpack[SourceKeywords]",
) -> CheckResult:
    """Audit a model's tables and files, before training or in CI.

    Checks the token table, the head and every other table for NaN and for zero, repeated and
    untrained rows, tries the tokenizer, and compares it with the configuration and the weights.
    With `tensor` it audits one table alone. Exits with 1 if it finds an error.

    In Python, `passed` is the verdict, and a `Table` is audited alone. `input` may be sequences of
    IDs or chats, and `text` the sentences themselves. `full` lists every token, not the first
    50,000.
    """
    ignored = _ignored([ignore] if isinstance(ignore, str) else ignore)
    data = _data_set(input, text)
    if data is None:
        of_the_input = {"field": field, "data_encoding": data_encoding, "data_member": data_member}
        reject_unused(of_the_input, f"there is no {option('input')}")
    if not verify:
        reject_unused({"device": device}, f"only {option('verify', True)} runs the model")
    _check_stdin_is_used_once(source, input=input, baseline=baseline)
    model = _model_of(source, options, needs_one_table=data is not None)
    main = model.tables[0].table if model.tables else None
    theirs = None if baseline is None else _baseline_model(baseline, options)
    verifier = input_counts = None
    if verify and main:
        from embcli.commands.check.verify import Verifier

        verifier = Verifier(source, main, device)
    if data is not None and main:
        from embcli.commands.check.data_set import count_input

        input_counts = InputCounts(model, theirs, ignored.get("bad-input-ids"))
        no_cache = options.get("no_cache", False)
        reading = OpenOptions(encoding=data_encoding, member=data_member, no_cache=no_cache)
        count_input(data, text is not False, model, input_counts, field, reading)
    result = audit(model, ignored, input_counts)
    if verifier:
        result = verifier.verified(result)
    baseline_name = None
    if theirs:
        result, baseline_name = against_baseline(result, theirs), theirs.name
    _require_every_file(result)
    report = CheckResult.of(result, input_counts, _as_written(ignored), baseline_name, strict, full)
    return with_edit_commands(report, source, options, ignored)


def _require_every_file(result: Audit) -> None:
    """A file that may exist, but could not be read, might have changed the verdict."""
    models = [result.model, *([result.comparison.old] if result.comparison else [])]
    for model in models:
        if model.tables and (folder := model.tables[0].table.contents.folder):
            folder.require_certainty("check")


def _model_of(
    source: Any, options: Mapping[str, Any], needs_one_table: bool = False
) -> AuditedModel:
    generation = getattr(source, "generation_config", None)
    live = generation.to_dict() if generation is not None else None
    if isinstance(source, Table):
        return one_table(table_of(source, options))
    return whole_model(source_of(source, options), live, needs_one_table)


def _baseline_model(baseline: SourceLike, options: Mapping[str, Any]) -> AuditedModel:
    """Open the baseline with the source options that apply to it."""
    shared = pick(OpenOptions, options) | {"base": None}
    while True:
        try:
            return _model_of(baseline, shared)
        except UnusedOptionError as error:
            if shared.get(error.name) in (None, False):
                raise
            del shared[error.name]


def _data_set(input: Any, text: bool | str | Sequence[str]) -> Any:
    if isinstance(text, bool):
        if input is None:
            reject_unused({"text": text}, f"there is no {option('input')}")
        return input
    if input is not None:
        raise EmbcliError(
            f"there is an {option('input')}, and sentences in {option('text')} too",
            f"Give one of them. {option('text', True)} says that the input holds sentences.",
        )
    return [text] if isinstance(text, str) else text


def _check_stdin_is_used_once(source: object, **others: object) -> None:
    users = ["the source"] * is_stdin(source)
    users += [option(name) for name, given in others.items() if is_stdin(given)]
    if len(users) > 1:
        raise EmbcliError(
            f"{users[0]} and {users[1]} cannot both be standard input",
            "Name a file for one of them.",
        )


def _ignored(given: Sequence[str]) -> Ignored:
    """In `zero-rows:7,8,undertrained`, a number belongs to the last code with a colon."""
    rows: dict[str, list[int]] = {}
    whole = set()
    for entry in given:
        code = None
        for part in map(str.strip, str(entry).split(",")):
            if ":" in part:
                name, _, part = map(str.strip, part.partition(":"))
                code = _known_code(name)
            elif code is None or re.match("[a-zA-Z]", part):
                whole.add(_known_code(part))
                code = None
                continue
            if not re.fullmatch("-?[0-9]{1,18}", part):
                raise EmbcliError(
                    f"{option('ignore')}: {quoted(part)} is not an ID",
                    f"Write the code and then the IDs, as in {option('ignore', f'{code}:5,9')}.",
                )
            rows.setdefault(code, []).append(int(part))
    return {
        code: None if code in whole else np.unique(np.array(rows[code], np.int64))
        for code in CODES
        if code in whole or code in rows
    }


def _as_written(ignored: Ignored) -> list[str]:
    return [
        code if rows is None else f"{code}:{','.join(map(str, rows))}"
        for code, rows in ignored.items()
    ]


def _known_code(code: str) -> str:
    if code in CODES:
        return code
    from difflib import get_close_matches

    close = get_close_matches(code, CODES, 1)
    raise EmbcliError(
        f"{option('ignore')}: no finding has the code {quoted(code)}",
        f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(CODES)}.",
    )
