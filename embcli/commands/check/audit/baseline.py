"""Mark the findings that a baseline model has too: the same code, tensor and row."""

from dataclasses import replace

import numpy as np

from embcli.commands.check.audit.findings import Finding
from embcli.commands.check.audit.run import Audit
from embcli.sources.models.model_facts import AuditedModel


def against_baseline(audit: Audit, baseline: Audit) -> Audit:
    theirs = {(each.code, each.tensor): each for each in baseline.findings}
    codes = {each.code: each for each in baseline.findings}
    findings = []
    for finding in audit.findings:
        other = theirs.get(
            (finding.code, _counterpart(finding.tensor, audit.model, baseline.model))
        )
        if finding.code == "stale-weights":  # match by code: its tensor is just an example
            other = codes.get(finding.code)
        findings.append(_marked(finding, other))
    return replace(audit, findings=findings)


def _counterpart(tensor: str | None, ours: AuditedModel, theirs: AuditedModel) -> str | None:
    """The baseline's name for a tensor. Saving a model may add a prefix, or untie its head."""
    names = {each.table.origin.tensor: each.table.origin.role for each in theirs.tables}
    if tensor in names:
        return tensor
    if tensor and tensor in theirs.copies:
        return theirs.copies[tensor].of
    for name in names:
        if f".{name}".endswith(f".{tensor}") or f".{tensor}".endswith(f".{name}"):
            return name
    roles = {each.table.origin.tensor: each.table.origin.role for each in ours.tables}
    role = roles.get(tensor)
    if role == "head" and role not in names.values():
        role = "token"
    alike = [name for name in names if names[name] == role]
    is_only_one = len(alike) == 1 and list(roles.values()).count(roles.get(tensor, "")) == 1
    return alike[0] if is_only_one else tensor


def _marked(finding: Finding, other: Finding | None) -> Finding:
    if other is None:
        return replace(finding, inherited_ids=finding.ids[:0])
    shared = finding.ids[np.isin(finding.ids, np.concatenate([other.ids, other.borderline_ids]))]
    is_inherited = len(shared) == len(finding.ids)
    if finding.disagreements:
        known = [(each.key, each.value, each.ids) for each in other.disagreements]
        is_inherited = all(
            (each.key, each.value, each.ids) in known for each in finding.disagreements
        )
    return replace(finding, inherited_ids=shared, is_inherited=is_inherited)
