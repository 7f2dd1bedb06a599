"""The audit behind `embcli check`. `audit(table).findings` is all that most callers need.

To add a finding, write a function under `@check(...)` and list it in `run.py`.
"""

from embcli.commands.check.audit.findings import Finding
from embcli.commands.check.audit.run import CODES, Audit, audit

__all__ = ["CODES", "Audit", "Finding", "audit"]
