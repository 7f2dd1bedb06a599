"""Inspect embedding tables.

>>> import embcli
>>> table = embcli.open_table("random:4", dim=5, padding_idx=0)
>>> table.lookup([[0, 1, 2]]).shape
(1, 3, 5)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from embcli.commands.build.command import BuildResult as BuildResult
    from embcli.commands.build.command import build as build
    from embcli.commands.check.command import CheckFinding as CheckFinding
    from embcli.commands.check.command import CheckResult as CheckResult
    from embcli.commands.check.command import check as check
    from embcli.commands.compare_onehot.command import compare_onehot as compare_onehot
    from embcli.commands.compare_onehot.result import CompareOnehotResult as CompareOnehotResult
    from embcli.commands.context.command import ContextResult as ContextResult
    from embcli.commands.context.command import context as context
    from embcli.commands.convert.command import ConvertResult as ConvertResult
    from embcli.commands.convert.command import convert as convert
    from embcli.commands.diff.command import diff as diff
    from embcli.commands.diff.result import DiffResult as DiffResult
    from embcli.commands.edit.command import EditResult as EditResult
    from embcli.commands.edit.command import edit as edit
    from embcli.commands.evaluate.command import EvaluateResult as EvaluateResult
    from embcli.commands.evaluate.command import evaluate as evaluate
    from embcli.commands.history.command import history as history
    from embcli.commands.history.result import HistoryResult as HistoryResult
    from embcli.commands.info.command import InfoResult as InfoResult
    from embcli.commands.info.command import info as info
    from embcli.commands.lookup.command import LookupResult as LookupResult
    from embcli.commands.lookup.command import lookup as lookup
    from embcli.commands.neighbors.command import NeighborsResult as NeighborsResult
    from embcli.commands.neighbors.command import neighbors as neighbors
    from embcli.commands.padding.command import padding as padding
    from embcli.commands.padding.result import PaddingResult as PaddingResult
    from embcli.commands.patches.command import PatchesResult as PatchesResult
    from embcli.commands.patches.command import patches as patches
    from embcli.commands.plot.command import PlotResult as PlotResult
    from embcli.commands.plot.command import plot as plot
    from embcli.commands.shared.opening import open_source as open_source
    from embcli.commands.shared.opening import open_table as open_table
    from embcli.commands.shared.programs.result import Program as Program
    from embcli.commands.show_table.command import ShowTableResult as ShowTableResult
    from embcli.commands.show_table.command import show_table as show_table
    from embcli.commands.similarity.command import PairsResult as PairsResult
    from embcli.commands.similarity.command import SimilarityResult as SimilarityResult
    from embcli.commands.similarity.command import similarity as similarity
    from embcli.commands.trace.command import TraceResult as TraceResult
    from embcli.commands.trace.command import trace as trace
    from embcli.commands.train.command import TrainResult as TrainResult
    from embcli.commands.train.command import train as train
    from embcli.commands.usage.command import UsageResult as UsageResult
    from embcli.commands.usage.command import usage as usage
    from embcli.core.errors import EmbcliError as EmbcliError
    from embcli.core.notices import EmbcliWarning as EmbcliWarning
    from embcli.core.table import Table as Table
    from embcli.sources.source import Source as Source

__version__ = "0.1.0"

# The public names, by the module that defines them.
_EXPORTS = {
    "commands.build.command": ("build", "BuildResult"),
    "commands.check.command": ("check", "CheckFinding", "CheckResult"),
    "commands.compare_onehot.command": ("compare_onehot",),
    "commands.context.command": ("context", "ContextResult"),
    "commands.convert.command": ("convert", "ConvertResult"),
    "commands.diff.command": ("diff",),
    "commands.diff.result": ("DiffResult",),
    "commands.edit.command": ("edit", "EditResult"),
    "commands.evaluate.command": ("evaluate", "EvaluateResult"),
    "commands.history.command": ("history",),
    "commands.history.result": ("HistoryResult",),
    "commands.info.command": ("info", "InfoResult"),
    "commands.lookup.command": ("lookup", "LookupResult"),
    "commands.neighbors.command": ("neighbors", "NeighborsResult"),
    "commands.compare_onehot.result": ("CompareOnehotResult",),
    "commands.shared.opening": ("open_source", "open_table"),
    "commands.padding.command": ("padding",),
    "commands.padding.result": ("PaddingResult",),
    "commands.patches.command": ("patches", "PatchesResult"),
    "commands.plot.command": ("plot", "PlotResult"),
    "commands.shared.programs.result": ("Program",),
    "commands.show_table.command": ("show_table", "ShowTableResult"),
    "commands.similarity.command": ("similarity", "PairsResult", "SimilarityResult"),
    "commands.trace.command": ("trace", "TraceResult"),
    "commands.train.command": ("train", "TrainResult"),
    "commands.usage.command": ("usage", "UsageResult"),
    "core.errors": ("EmbcliError",),
    "core.notices": ("EmbcliWarning",),
    "core.table": ("Table",),
    "sources.source": ("Source",),
}
_HOMES = {name: f"embcli.{module}" for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        # Lazy, so that the command can configure numpy before it loads.
        if name not in _HOMES:
            raise AttributeError(f"module 'embcli' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
