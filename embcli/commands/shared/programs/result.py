"""`code=True`: a PyTorch program in place of the answer."""

from collections.abc import Callable
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, cast, overload

from embcli.commands.shared.results import ReportResult
from embcli.core.frozen import frozen
from embcli.output.report import CodeBlock, Grid, Report, View

Parameters = ParamSpec("Parameters")
Answer_co = TypeVar("Answer_co", covariant=True)


@frozen
class Program(ReportResult):
    """Source that gives the same numbers without embcli, and leaves them in `output`."""

    code: str

    def render(self, view: View) -> Report:
        return Report([CodeBlock(self.code)], "", Grid({"code": [self.code]}))


class _OffersCode(Protocol[Parameters, Answer_co]):
    @overload
    def __call__(self, *arguments: Any, code: Literal[True], **keywords: Any) -> Program: ...
    @overload
    def __call__(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Answer_co: ...


def offers_code(
    function: Callable[Parameters, Answer_co | Program],
) -> _OffersCode[Parameters, Answer_co]:
    """Tell type checkers that the function returns a `Program` only with `code=True`."""
    return cast("_OffersCode[Parameters, Answer_co]", function)
