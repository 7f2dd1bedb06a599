"""Whether the configuration, the tokenizer and the tensor agree, and how the table pads."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.check.audit.findings import Disagreement, Finding, check
from embcli.commands.check.audit.subject import Subject
from embcli.core.table import Table
from embcli.core.wording import listed
from embcli.sources.models.model_facts import Declared


@check(
    "padding-not-zero",
    "note",
    "Usual in a pretrained table. Mask padding when you pool.",
    scope="main table",
)
def padding_not_zero(subject: Subject) -> Iterator[Finding]:
    row = subject.table.padding_idx
    if row is None or subject.table.is_fresh:  # A fresh table's padding row is always zero.
        return
    if (norm := subject.survey.norms[row]) > 0:
        yield Finding(np.array([row]), f"the padding row has norm {norm:.4g}")


@check(
    "padding-is-eos",
    "note",
    "Mask labels by position, not by ID, or the model never learns to stop.",
    scope="main table",
)
def padding_is_eos(subject: Subject) -> Iterator[Finding]:
    row = subject.table.padding_idx
    if row is not None and row == subject.table.vocab.end_id:
        yield Finding(np.array([row]), "the padding token is also the end token")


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
