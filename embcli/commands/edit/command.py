"""Add, rename, repair or remove a model's tokens, with its weights and settings kept in step."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

from embcli.commands.edit.destination import EditDestination
from embcli.commands.edit.extension_corpus import read_for_extension
from embcli.commands.edit.inputs import as_items, as_list, as_pairs, tokens_in_file, typed_items
from embcli.commands.edit.model import EditableModel, open_model
from embcli.commands.edit.outputs import new_model
from embcli.commands.edit.plan import ROW_FINDINGS, EditRequest
from embcli.commands.edit.planning import make_plan
from embcli.commands.edit.proof import prove_planned, prove_settings, prove_written
from embcli.commands.edit.repairs import copies_in
from embcli.commands.edit.result import EditResult, describe
from embcli.commands.edit.trimming import count_for_trim
from embcli.commands.shared.audit import Finding, findings_in
from embcli.commands.shared.calls import command
from embcli.commands.shared.corpora import FilesLike, file_names
from embcli.commands.shared.opening import SourceLike, is_stdin, source_of
from embcli.commands.shared.options import CorpusField, DataEncoding, DataMember
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import Argument, NoCache, OpenOptions, Option
from embcli.core.wording import listed
from embcli.sources.source import Source

__all__ = ["EditResult", "edit"]

Texts: TypeAlias = str | Sequence[str] | None
Items: TypeAlias = int | str | Sequence[int | str] | None
Pairs: TypeAlias = Mapping[str, str] | str | Sequence[str] | None


@command(
    examples=[
        "embcli edit hf:distilbert/distilgpt2 -o chat --add-special '<|user|>'",
        "embcli edit hf:distilbert/distilgpt2 -o small --trim-to corpus.txt",
        "embcli edit hf:distilbert/distilgpt2 -o de --extend-from de.txt --new-tokens 1000",
        "embcli edit my-lora -o merged --base hf:distilbert/distilgpt2",
    ],
)
def edit(
    source: Annotated[
        SourceLike, Argument("A model folder, an adapter, hf:ORG/NAME or a saved table.", "MODEL")
    ],
    output: Annotated[
        str | os.PathLike[str] | None, Option("The folder to make.", "FOLDER")
    ] = None,
    *,
    add: Annotated[Texts, Option("Add a token. Repeat it for more.", "TOKEN", many=True)] = None,
    add_special: Annotated[Texts, Option("Add a special token.", "TOKEN", many=True)] = None,
    add_file: Annotated[
        FilesLike | None, Option("Add the token on each line.", "FILE", many=True)
    ] = None,
    like: Annotated[
        Pairs, Option("Initialise TOKEN's row from the rows of TEXT.", "TOKEN=TEXT", many=True)
    ] = None,
    rename: Annotated[
        Pairs, Option("Rename a reserved or added token.", "OLD=NEW", many=True)
    ] = None,
    role: Annotated[
        Pairs, Option("Make TOKEN the eos, bos, pad or unk token.", "ROLE=TOKEN", many=True)
    ] = None,
    reinit: Annotated[
        Items, Option("Reinitialise a token's row.", "ITEM", many=True, from_shell=typed_items)
    ] = None,
    reinit_finding: Annotated[
        Texts, Option("The same for every row of a finding from check.", "CODE", many=True)
    ] = None,
    multiple_of: Annotated[
        int | None, Option("Round the number of rows up to a multiple of N.", least=1)
    ] = None,
    fix: Annotated[bool, Option("Mend what check finds, where that is safe.")] = False,
    trim_to: Annotated[
        FilesLike | None, Option("Keep only the rows that this text needs.", "CORPUS", many=True)
    ] = None,
    min_count: Annotated[
        int | None, Option("With `trim_to`, drop rows used fewer than N times.", least=1)
    ] = None,
    keep: Annotated[
        Items,
        Option(
            "With `trim_to`, also keep this token, ID or text.",
            "ITEM",
            many=True,
            from_shell=typed_items,
        ),
    ] = None,
    extend_from: Annotated[
        FilesLike | None, Option("Learn new tokens from this text.", "CORPUS", many=True)
    ] = None,
    new_tokens: Annotated[
        int | None, Option("With `extend_from`, how many tokens to learn.", least=1, most=1_000_000)
    ] = None,
    swap_tokenizer: Annotated[
        str | os.PathLike[str] | None, Option("Give the model the tokenizer of SOURCE.", "SOURCE")
    ] = None,
    base: Annotated[
        str | os.PathLike[str] | None, Option("The model to merge an adapter into.", "SOURCE")
    ] = None,
    field: CorpusField = None,
    data_encoding: DataEncoding = None,
    data_member: DataMember = None,
    dry_run: Annotated[bool, Option("Print the plan, and write nothing.")] = False,
    force: Annotated[bool, Option("Replace the model in the output folder.")] = False,
    no_cache: NoCache = False,
) -> EditResult:
    """Add, learn, rename, mend or trim a model's tokens, in a new folder.

    The weights, the tokenizer and the settings are kept in step, and the model is never loaded.
    An adapter is merged into its base. Options combine in one call.

    In Python, `like`, `rename` and `role` also take a dict.
    """
    corpora, lists, codes = file_names(trim_to), file_names(add_file), _codes(reinit_finding)
    steps = [add, add_special, lists, rename, as_list(reinit), codes, multiple_of, fix, corpora]
    steps += [role, bool(swap_tokenizer), to_learn := _extension_files(extend_from, new_tokens)]
    if not corpora:
        reject_unused({"min_count": min_count, "keep": keep}, f"there is no {option('trim_to')}")
    if not corpora and not to_learn:
        no_corpus = f"there is no {option('trim_to')} or {option('extend_from')}"
        reject_unused({"field": field, "data_member": data_member}, no_corpus)
        reject_unused({"data_encoding": None if lists else data_encoding}, "no text file is read")
    if output is None and not dry_run:
        raise EmbcliError(
            "the edited model needs a new folder",
            f"Name it with {option('output')}, or pass {option('dry_run', True)} to see the plan.",
        )
    if sum(map(is_stdin, [source, swap_tokenizer, *corpora, *to_learn, *lists])) > 1:
        raise EmbcliError("only one input can be standard input", "Name a file for the others.")

    model = _open(source_of(source, {"base": base, "no_cache": no_cache}), any(steps), fix)
    if not any(steps) and not model.merge:
        wanted = [option(name) for name in ("add", "rename", "reinit", "fix", "trim_to")]
        raise EmbcliError("there is nothing to change", f"Pass {listed(wanted, last='or')}.")
    roles = as_pairs(role, "role", bool)
    if swap_tokenizer:
        from embcli.commands.edit.swap import open_swapped

        model = open_swapped(model, os.fspath(swap_tokenizer), roles)
    destination = None if output is None else EditDestination(Path(output), force, model)
    if destination:
        destination.check([*corpora, *to_learn, *lists])
    reading = OpenOptions(encoding=data_encoding, member=data_member, no_cache=no_cache)
    tokens = [*as_list(add), *(token for name in lists for token in tokens_in_file(name, reading))]
    findings = findings_in(model.source) if fix or codes else []
    trim = None
    if corpora:
        trim = count_for_trim(model, corpora, field, reading, min_count or 1, as_items(keep))
    request = EditRequest(
        tokens,
        as_list(add_special),
        as_pairs(like, "like", {*tokens, *as_list(add_special), *as_list(reinit)}.__contains__),
        as_pairs(rename, "rename", lambda token: model.vocabulary.find(token) is not None),
        roles,
        as_items(reinit),
        _rows_of(model, findings, codes),
        multiple_of,
        fix,
        findings,
        trim,
        read_for_extension(model, to_learn, field, reading, new_tokens) if new_tokens else None,
    )
    plan = make_plan(model, request)
    new, proved = new_model(model, plan), list[str]()
    new = destination.without_clashes(new) if destination else new
    if destination and not dry_run:
        new = new._replace(document=None)  # The proof reads the one that is written.
        prove_settings(model, plan)  # It is quick, and may spare copying the weights.
        destination.write(new.files, lambda at: proved.extend(prove_written(model, plan, new, at)))
    else:
        proved += prove_planned(model, plan, new)
    unmended = [each for each in request.findings if fix and each.code not in codes]
    return describe(model, plan, new, destination, dry_run, unmended, proved)


def _open(source: Source, has_steps: bool, fix: bool) -> EditableModel:
    if source.format != "peft-adapter":
        source.options.reject(("base",), f"{source.name} is not a PEFT adapter")
        return open_model(source)
    from embcli.commands.edit.merge import open_merged

    return open_merged(source, keeps_tokens=not has_steps, fix=fix)


def _extension_files(extend_from: FilesLike | None, new_tokens: int | None) -> list[str]:
    if not (names := file_names(extend_from)):
        reject_unused({"new_tokens": new_tokens}, f"there is no {option('extend_from')}")
    elif not new_tokens:
        raise EmbcliError(
            f"{option('extend_from')} needs to know how many tokens to learn",
            f"Add {option('new_tokens', 1000)}, say. {option('dry_run', True)} shows the saving.",
        )
    return names


def _codes(given: Texts) -> list[str]:
    codes = [code.strip() for text in as_list(given) for code in text.split(",")]
    for code in codes:
        if code not in ROW_FINDINGS:
            raise EmbcliError(
                f"{option('reinit_finding')}: {quoted(code)} is not a finding about rows' values",
                f"Choose from: {', '.join(ROW_FINDINGS)}.",
            )
    return codes


def _rows_of(
    model: EditableModel, findings: list[Finding], codes: list[str]
) -> list[tuple[str | None, list[int]]]:
    rows = []
    for code in codes:
        matching = [finding for finding in findings if finding.code == code]
        if not any(len(finding.ids) for finding in matching):
            note(f"check finds no {code}, so no row starts again for it")
        for finding in matching:
            groups = finding.details.get("groups")
            rows.append(
                (finding.tensor, copies_in(groups, model) if groups else finding.ids.tolist())
            )
    return rows
