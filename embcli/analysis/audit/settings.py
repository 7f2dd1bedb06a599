"""Whether the configuration, the tokenizer and the tensor agree, and how the table pads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from embcli.analysis.audit.findings import Finding
from embcli.analysis.audit.survey import TableStatistics
from embcli.core.table import Table
from embcli.core.wording import listed


@dataclass(frozen=True)
class Declared:
    """What a configuration says of the token table. One fitting value of each kind is enough."""

    sizes: frozenset[int] = frozenset()
    widths: Mapping[str, int] = field(default_factory=dict)  # by key
    padding_id: int | None = None


def padding_findings(table: Table, survey: TableStatistics) -> Iterator[Finding]:
    row = table.padding_idx
    if row is None:
        return
    ids, norm = np.array([row]), survey.norms[row]
    if norm > 0:
        yield Finding("padding-not-zero", f"the padding row has norm {norm:.4g}", ids)
    if row == table.vocab.end_id:
        yield Finding("padding-is-eos", "the padding token is also the end token", ids)


def mismatch_findings(table: Table, declared: Declared) -> Iterator[Finding]:
    if table.origin.role not in ("token", "head"):
        return
    problems = []
    if declared.sizes and table.rows not in declared.sizes:
        sizes = listed([f"{size:,}" for size in sorted(declared.sizes)], last="or")
        problems.append(f"the configuration gives {sizes} rows, and the tensor has {table.rows:,}")
    if declared.widths and table.dim not in declared.widths.values():
        key, width = next(iter(declared.widths.items()))
        problems.append(f"{key} is {width:,}, and the tensor is {table.dim:,} wide")
    claims = _padding_claims(table, declared)
    ids = sorted(set(claims.values()))
    if len(ids) > 1:
        said = listed([f"{row} in {origin}" for origin, row in claims.items()])
        problems.append(f"the padding ID is {said}")
    elif ids and not 0 <= ids[0] < max(table.rows, len(table.vocab)):
        problems.append(f"padding ID {ids[0]}, from {next(iter(claims))}, has no row")
    else:
        ids = []
    if problems:
        disputed = np.array([row for row in ids if abs(row) < 2**63], np.int64)
        details = {"mismatches": problems}
        yield Finding("config-mismatch", "; ".join(problems), disputed, details, len(problems))


def _padding_claims(table: Table, declared: Declared) -> dict[str, int]:
    stated = table.contents.padding
    claims = {stated.origin: stated.row} if stated else {}
    if declared.padding_id not in claims.values():
        claims["the configuration"] = declared.padding_id
    claims["the tokenizer"] = table.vocab.declared_padding_id
    return {origin: row for origin, row in claims.items() if row is not None}
