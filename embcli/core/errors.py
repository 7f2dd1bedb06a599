"""The one exception that embcli raises for trouble a user can mend."""

from importlib import import_module
from types import ModuleType


class EmbcliError(Exception):
    """Bad usage or bad input. `message` names the cause and `hint` the fix."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


def require_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or package).partition(".")[0] != package:
            raise
        raise EmbcliError(
            f"{purpose} needs {package}, which is not installed",
            f"In the embcli checkout, run: pip install '.[{extra}]'",
        ) from None
