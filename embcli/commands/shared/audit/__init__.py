"""The audit of a model. `check` reports it, and `edit`, `usage` and `plot` act on its findings.

To add a finding, write a function under `@check(...)` and list it in `run.py`.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from embcli.commands.shared.audit.findings import Finding
from embcli.commands.shared.audit.gather import one_table, whole_model
from embcli.commands.shared.audit.run import CODES, Audit, audit
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.sources.source import Source

__all__ = ["CODES", "Audit", "Finding", "audit", "errors_in", "findings_in", "undertrained_ids"]


def findings_in(source: Source) -> list[Finding]:
    return audit(whole_model(source, None)).findings


def errors_in(source: Source, ignore: Collection[str] = ()) -> list[Finding]:
    """The findings that fail a model. No table is read unless one of their checks needs it."""
    skipped = [code for code in CODES if CODES[code].severity != "error" or code in ignore]
    model = replace(whole_model(source, None), builds_tokenizer=False)
    findings = audit(model, dict.fromkeys(skipped)).findings
    return [finding for finding in findings if finding.severity == "error"]


def undertrained_ids(table: Table) -> Ids:
    """The rows that `check` reports as under-trained or untrained."""
    others = CODES.keys() - {"undertrained", "untrained-added-tokens"}
    found = audit(one_table(table), dict.fromkeys(others)).findings
    return np.unique(np.concatenate([np.empty(0, np.int64), *(each.ids for each in found)]))
