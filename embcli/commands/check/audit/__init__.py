"""The audit behind `embcli check`. `audit(table).findings` is all that most callers need.

To add a finding, write a function under `@check(...)` and list it in `registry.py`.
"""

from embcli.commands.check.audit.findings import Finding
from embcli.commands.check.audit.registry import CODES
from embcli.commands.check.audit.run import Audit, audit

__all__ = ["CODES", "Audit", "Finding", "audit"]
