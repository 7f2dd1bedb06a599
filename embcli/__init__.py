"""Inspect embedding tables.

>>> import embcli
>>> table = embcli.open_table("random:4", dim=5, padding_idx=0)
>>> table.lookup([[0, 1, 2]]).shape
(1, 3, 5)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from embcli.api.build import BuildResult as BuildResult
    from embcli.api.build import build as build
    from embcli.api.check import CheckFinding as CheckFinding
    from embcli.api.check import CheckResult as CheckResult
    from embcli.api.check import check as check
    from embcli.api.compare_onehot import compare_onehot as compare_onehot
    from embcli.api.context import ContextResult as ContextResult
    from embcli.api.context import context as context
    from embcli.api.convert import ConvertResult as ConvertResult
    from embcli.api.convert import convert as convert
    from embcli.api.diff import diff as diff
    from embcli.api.diff_result import DiffResult as DiffResult
    from embcli.api.edit import EditResult as EditResult
    from embcli.api.edit import edit as edit
    from embcli.api.evaluate import EvaluateResult as EvaluateResult
    from embcli.api.evaluate import evaluate as evaluate
    from embcli.api.history import history as history
    from embcli.api.history_result import HistoryResult as HistoryResult
    from embcli.api.info import InfoResult as InfoResult
    from embcli.api.info import info as info
    from embcli.api.lookup import LookupResult as LookupResult
    from embcli.api.lookup import lookup as lookup
    from embcli.api.neighbors import NeighborsResult as NeighborsResult
    from embcli.api.neighbors import neighbors as neighbors
    from embcli.api.onehot_result import CompareOnehotResult as CompareOnehotResult
    from embcli.api.opening import open_source as open_source
    from embcli.api.opening import open_table as open_table
    from embcli.api.padding import padding as padding
    from embcli.api.padding_result import PaddingResult as PaddingResult
    from embcli.api.patches import PatchesResult as PatchesResult
    from embcli.api.patches import patches as patches
    from embcli.api.plot import PlotResult as PlotResult
    from embcli.api.plot import plot as plot
    from embcli.api.program import Program as Program
    from embcli.api.show_table import ShowTableResult as ShowTableResult
    from embcli.api.show_table import show_table as show_table
    from embcli.api.similarity import PairsResult as PairsResult
    from embcli.api.similarity import SimilarityResult as SimilarityResult
    from embcli.api.similarity import similarity as similarity
    from embcli.api.trace import TraceResult as TraceResult
    from embcli.api.trace import trace as trace
    from embcli.api.train import TrainResult as TrainResult
    from embcli.api.train import train as train
    from embcli.api.usage import UsageResult as UsageResult
    from embcli.api.usage import usage as usage
    from embcli.core.errors import EmbcliError as EmbcliError
    from embcli.core.notices import EmbcliWarning as EmbcliWarning
    from embcli.core.table import Table as Table
    from embcli.sources.source import Source as Source

__version__ = "0.1.0"

# The public names, by the module that defines them.
_EXPORTS = {
    "api.build": ("build", "BuildResult"),
    "api.check": ("check", "CheckFinding", "CheckResult"),
    "api.compare_onehot": ("compare_onehot",),
    "api.context": ("context", "ContextResult"),
    "api.convert": ("convert", "ConvertResult"),
    "api.diff": ("diff",),
    "api.diff_result": ("DiffResult",),
    "api.edit": ("edit", "EditResult"),
    "api.evaluate": ("evaluate", "EvaluateResult"),
    "api.history": ("history",),
    "api.history_result": ("HistoryResult",),
    "api.info": ("info", "InfoResult"),
    "api.lookup": ("lookup", "LookupResult"),
    "api.neighbors": ("neighbors", "NeighborsResult"),
    "api.onehot_result": ("CompareOnehotResult",),
    "api.opening": ("open_source", "open_table"),
    "api.padding": ("padding",),
    "api.padding_result": ("PaddingResult",),
    "api.patches": ("patches", "PatchesResult"),
    "api.plot": ("plot", "PlotResult"),
    "api.program": ("Program",),
    "api.show_table": ("show_table", "ShowTableResult"),
    "api.similarity": ("similarity", "PairsResult", "SimilarityResult"),
    "api.trace": ("trace", "TraceResult"),
    "api.train": ("train", "TrainResult"),
    "api.usage": ("usage", "UsageResult"),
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
