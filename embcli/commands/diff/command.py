"""What differs between two tables, and between the tokenizers and models around them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from embcli.analysis.diff import DiffSettings, compare, with_causes, with_neighbors
from embcli.analysis.diff.matching import By, match_rows
from embcli.commands.diff.result import DiffResult, Gates, OtherTable, result_of
from embcli.commands.diff.verdict import has_no_finite_loss
from embcli.commands.shared.calls import command
from embcli.commands.shared.corpora import FilesLike, file_names, read_corpora
from embcli.commands.shared.opening import SourceLike, is_stdin
from embcli.commands.shared.options import CorpusField, DataEncoding, DataMember, Match, RowRanges
from embcli.commands.shared.two_sources import (
    MatchBy,
    OnlyAdded,
    RemoveDrift,
    RowChoice,
    SideOptions,
    Tolerance,
    Top,
    open_both,
)
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option
from embcli.core.notices import Silence, listening, note
from embcli.core.options import Argument, OpenOptions, Option, seed_or_default
from embcli.core.table import Table


@command(
    OpenOptions,
    SideOptions,
    uses_metadata=True,
    examples=[
        "embcli diff sample:vectors sample:vectors --dtype-b bfloat16 --min-cosine 0.999",
        "embcli diff hf:openai-community/gpt2 hf:distilbert/distilgpt2 --min-overlap 0.8",
    ],
)
def diff(
    a: Annotated[SourceLike, Argument("The table before. Any SOURCE.", "A")],
    b: Annotated[SourceLike, Argument("The table after.", "B")],
    *,
    by: MatchBy = None,
    atol: Tolerance = 0.0,
    min_cosine: Annotated[
        float | None,
        Option(
            "Exit with 0 if every row has this cosine, or with `verify` every document's vector.",
            least=-1,
            most=1,
        ),
    ] = None,
    min_overlap: Annotated[
        float | None,
        Option("Exit with 0 if rows keep this share of their 10 nearest.", least=0, most=1),
    ] = None,
    top: Top = 10,
    remove_drift: RemoveDrift = False,
    rows: RowRanges = None,
    match: Match = None,
    added: OnlyAdded = False,
    input: Annotated[
        FilesLike | None,
        Option("Compare how both split this text.", "CORPUS", many=True, section="Corpus"),
    ] = None,
    verify: Annotated[
        bool, Option("Run both models on `input`, and compare their outputs.", section="Corpus")
    ] = False,
    device: Annotated[
        str | None, Option("Where `verify` runs the models, such as cuda.", section="Corpus")
    ] = None,
    field: CorpusField = None,
    data_encoding: DataEncoding = None,
    data_member: DataMember = None,
    **options: Any,
) -> DiffResult:
    """Show what training, resizing or quantising changed.

    Counts the rows that are identical, only scaled, changed, added or removed, and lists those that
    went furthest. Where most rows changed, it says whether they kept their neighbours, and whether
    B's vectors can query A's. Exits with 1 if the tables differ, or split `input` differently.

    A source option applies to each side that can take it. With the suffix a or b, as in `tensor_a`
    or `seed_b`, it applies to that side alone.
    """
    corpora = file_names(input)
    if not corpora:
        of_corpus = {"field": field, "data_encoding": data_encoding, "data_member": data_member}
        reject_unused({"verify": verify, **of_corpus}, f"there is no {option('input')}")
    if not verify:
        reject_unused({"device": device}, f"only {option('verify', True)} runs a model")
    if any(map(is_stdin, corpora)) and (is_stdin(a) or is_stdin(b)):
        raise EmbcliError(
            f"{option('input')} and a table cannot both be standard input",
            "Name a file for one of them.",
        )
    settings = DiffSettings(atol, remove_drift, seed_or_default(options.get("seed")))
    gates, choice = Gates(min_cosine, min_overlap), RowChoice(rows, match, added)
    before, after = open_both(a, b, options)
    verifier = None
    if verify:
        from embcli.commands.diff.verify import ModelVerifier

        verifier = ModelVerifier(before, after, device, options)
    result = _compare_tables(before, after, by, choice, settings, gates, top)
    names_tensor = any(options.get(f"tensor{side}") for side in ("", "_a", "_b"))
    if result.equal and not choice.is_given and not names_tensor:
        result = replace(result, other_tables=list(_other_tables(before, after, settings)))
    if before.vocab.tokenizer and after.vocab.tokenizer:
        from embcli.commands.diff.splits import tokenizer_differences

        if (parts := tokenizer_differences(before, after)) is not None:
            result = replace(result, tokenizer_equal=not parts, _tokenizer_differences=parts)
    if corpora:
        from embcli.commands.diff.splits import compare_splits

        no_cache = bool(options.get("no_cache"))
        reading = OpenOptions(encoding=data_encoding, member=data_member, no_cache=no_cache)
        stream = read_corpora(corpora, field, reading)
        kept = list(stream) if verifier else []
        result = replace(result, input=compare_splits(before, after, kept or stream))
        result = replace(result, verified=verifier.run(kept, top) if verifier else None)
    return replace(result, gates=gates, passed=_passes(result, gates))


def _compare_tables(
    a: Table,
    b: Table,
    by: By | None,
    choice: RowChoice,
    settings: DiffSettings,
    gates: Gates,
    top: int,
) -> DiffResult:
    whole = match_rows(a, b, by)
    chosen = choice.of(a, b, whole) if choice.is_given else whole
    found = compare(a, b, whole, chosen, settings)
    if chosen is whole:
        found = with_causes(a, b, found, settings)
    most_changed = chosen is whole and found.changes and found.changes.most_differ
    if most_changed or not found.same_space or gates.min_overlap is not None:
        found = with_neighbors(a, b, whole, found, settings.seed)
    if gates.min_overlap is not None and not found.overlap and whole.count:
        raise EmbcliError(
            f"{option('min_overlap')} compares neighbours, and too few of the rows have any",
            "It takes three matched rows, of two values or more, that are neither zero nor NaN.",
        )
    return result_of(a, b, found, settings, top, choice.is_given)


def _passes(result: DiffResult, gates: Gates) -> bool | None:
    """A figure that is missing or NaN fails."""
    if gates == Gates():
        return None
    tests = [(result.neighbor_overlap, gates.min_overlap)]
    if gates.min_cosine is not None and result.verified and result.verified.kind == "encoder":
        # A cosine of 1 is asked for by way of "no change", and rounding must not fail that.
        tests.append((1 if result.verified.equal else result.verified.min_cosine, gates.min_cosine))
    elif (result.input and result.input.split_differently) or has_no_finite_loss(result):
        return False
    else:
        # A row that only one side has, has no cosine.
        is_paired = not result.added and not result.removed
        tests.append((result.min_cosine if is_paired else None, gates.min_cosine))
    return all(least is None or (value is not None and value >= least) for value, least in tests)


def _other_tables(a: Table, b: Table, settings: DiffSettings) -> Iterator[OtherTable]:
    """An adapter may change the head alone, and "the same" must not pass for the whole model."""
    if not (a.source and b.source and a.origin.role == b.origin.role == "token"):
        return
    roles = dict.fromkeys([*a.source.tables.values(), *b.source.tables.values()])
    for role in (role for role in roles if role not in ("token", "other")):
        try:
            with listening(Silence()):
                ours, theirs = a.source.table(role), b.source.table(role)
        except EmbcliError:  # One has no such table, or several. The verdict counts what is left.
            if role == "head":
                note(f"the output head was not compared; {option('tensor', role)} opens it")
            continue
        # Tokens were compared with the token tables.
        matching = match_rows(ours, theirs, "id")
        is_equal = not compare(ours, theirs, matching, matching, settings).differs
        if not is_equal:
            note(f"the {role} tables differ; {option('tensor', role)} shows how")
        yield OtherTable(role, is_equal)
