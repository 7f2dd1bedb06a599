"""Faults in how a model was saved: its weights, its head, and the configuration beside them."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.shared.audit.findings import NO_IDS, Disagreement, Finding, check
from embcli.commands.shared.audit.subject import Subject
from embcli.core.dtypes import Ids
from embcli.core.escapes import visible
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.sources.models.model_config import TIE
from embcli.sources.models.model_facts import AuditedModel, Declared


@check("incomplete-table", "error", "Gather the weights, and save them again.", scope="model")
def incomplete_table(model: AuditedModel) -> Iterator[Finding]:
    for tensor, cause, fix in model.incomplete:
        yield Finding(NO_IDS, cause, stated_count=1, tensor=tensor, advice=fix)


@check(
    "missing-tensors",
    "error",
    "Get those files. No loader can do without them.",
    scope="model",
    ids_are_rows=False,
)
def missing_shards(model: AuditedModel) -> Iterator[Finding]:
    if (shards := model.missing_shards) and not model.incomplete:
        names = listed([*map(visible, shards)], 3)
        message = f"the model has {counted(len(shards), 'shard')} that the folder lacks: {names}"
        yield Finding(NO_IDS, message, {"shards": list(shards)}, len(shards))


@check(
    "stale-weights",
    "warning",
    "Programs differ in which set they load. Delete the old one, or save into an empty folder.",
    scope="model",
)
def stale_weights(model: AuditedModel) -> Iterator[Finding]:
    stale = list(model.stale_weights())
    if not stale:
        return
    loaded = stale[0].loaded_files
    tensors = list(dict.fromkeys(name for each in stale for name in each.differing_tensors))
    message = (
        f"{_name(loaded)}, which transformers loads, disagrees with "
        f"{listed([_name(each.other_files) for each in stale])} in "
        f"{counted(len(tensors), 'tensor')}: {listed(tensors, 3)}"
    )
    details = {
        "loaded_files": loaded,
        "other_files": [name for each in stale for name in each.other_files],
        "differing_tensors": tensors,
    }
    yield Finding(NO_IDS, message, details, len(stale), tensor=tensors[0])


def _name(files: list[str]) -> str:
    return files[0] if len(files) == 1 else f"the set of {len(files):,} shards from {files[0]}"


@check(
    "head-mismatch",
    "error",
    "Resize the head and its bias with the table, as model.resize_token_embeddings does, and save "
    "again.",
    scope="model",
)
def head_mismatch(model: AuditedModel) -> Iterator[Finding]:
    if not (tables := model.with_role("token")):
        return
    main = tables[0]
    # A model with several tables may predict the tokens of any of them.
    inputs = {table.rows for table in model.with_role("token", "other")}
    fitting = inputs | {rows - model.head_shortfall for rows in inputs} | model.output_sizes
    for output in model.with_role("head", "bias"):
        if (
            output.origin.role == "head"
            and model.head_widths
            and output.dim not in model.head_widths
        ):
            message = f"the head is {output.dim:,} wide, and the token table is {main.dim:,}"
            yield Finding(
                NO_IDS,
                f"{message}. Nothing in the model has the head's width",
                {"dim": output.dim, "expected_dim": main.dim},
                1,
                tensor=output.origin.tensor,
                advice="The head is another model's. Save the whole model again.",
            )
        elif output.rows not in fitting:
            what = "the head" if output.origin.role == "head" else "the head's bias"
            size = counted(output.rows, "row" if output.origin.role == "head" else "value")
            message = f"{what} has {size}, and the token table has {counted(main.rows, 'row')}"
            ids = np.arange(*sorted([output.rows, main.rows]))
            details = {"rows": output.rows, "expected_rows": main.rows}
            yield Finding(ids, message, details, tensor=output.origin.tensor)


@check(
    "tie-mismatch",
    "warning",
    f"If the head was trained apart, set {TIE} to false. Converters and some loaders trust the "
    "flag, and drop the stored head.",
    scope="model",
)
def tie_mismatch(model: AuditedModel) -> Iterator[Finding]:
    file = model.declared.file
    for table, other, rows in model.tie_faults():
        if other is None:
            text = f"{file} sets {TIE} to false, and no head is stored"
            advice = (
                "A loader will give the head random values. Save the head too, or set "
                f"{TIE} to true if the model was trained that way."
            )
            fault = Disagreement(text, file, TIE, False, True)
            yield Finding.of_disagreements([fault], tensor=table, advice=advice)
            continue

        def wording(ids: Ids, table: str = table) -> str:
            return (
                f"{file} ties it to {table}, but {counted(len(ids), 'row differs', 'rows differ')}"
            )

        fault = Disagreement(wording(rows), file, TIE, True, False)
        yield Finding(rows, wording, {"disagreements": [fault]}, tensor=other)


@check(
    "config-mismatch",
    "warning",
    "Save the configuration, the tokenizer and the weights together, from one model.",
    scope="main table",
)
def config_mismatch(subject: Subject) -> Iterator[Finding]:
    table, declared = subject.table, subject.model.declared
    if table.origin.role not in ("token", "head"):
        return
    faults = [*_size_faults(table, declared, subject.model.head_shortfall)]
    faults += _padding_faults(table, declared)
    if faults:
        yield Finding.of_disagreements(faults)


def _size_faults(table: Table, declared: Declared, extra_rows: int) -> Iterator[Disagreement]:
    if declared.sizes and declared.sizes.isdisjoint([table.rows, table.rows - extra_rows]):
        sizes = listed([f"{size:,}" for size in sorted(declared.sizes)], last="or")
        text = f"the configuration gives {sizes} rows, and the tensor has {table.rows:,}"
        yield Disagreement(text, declared.file, "vocab_size", min(declared.sizes), table.rows)
    if declared.widths and table.dim not in declared.widths.values():
        key, width = next(iter(declared.widths.items()))
        text = f"{key} is {width:,}, and the tensor is {table.dim:,} wide"
        yield Disagreement(text, declared.file, key, width, table.dim)


def _padding_faults(table: Table, declared: Declared) -> Iterator[Disagreement]:
    claims = _padding_claims(table, declared)
    ids = sorted(set(claims.values()))
    if len(ids) > 1:
        text = f"the padding ID is {listed([f'{row} in {where}' for where, row in claims.items()])}"
    elif ids and not 0 <= ids[0] < max(table.rows, len(table.vocab)):
        text = f"padding ID {ids[0]}, from {next(iter(claims))}, has no row"
    else:
        return
    disputed = tuple(row for row in ids if abs(row) < 2**63)
    expected = table.vocab.declared_padding_id
    yield Disagreement(text, declared.file, "pad_token_id", declared.padding_id, expected, disputed)


def _padding_claims(table: Table, declared: Declared) -> dict[str, int]:
    stated = table.contents.padding
    claims = {stated.origin: stated.row} if stated else {}
    if declared.padding_id not in claims.values():
        claims["the configuration"] = declared.padding_id
    claims["the tokenizer"] = table.vocab.declared_padding_id
    return {origin: row for origin, row in claims.items() if row is not None}
