"""The errors that embcli raises for trouble a user can mend."""

from collections.abc import Mapping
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


class UnusedOptionError(EmbcliError):
    """An option that can have no effect. It is refused, so that nobody believes it had one."""

    def __init__(self, flag: str, why: str) -> None:
        super().__init__(f"{flag} can have no effect: {why}", f"Leave {flag} out.")
        self.flag, self.why = flag, why


def refuse_unused(options: Mapping[str, object], why: str) -> None:
    """Refuse the first of these flags that was given, with a value other than None or False."""
    for flag, given in options.items():
        if given is not None and given is not False:
            raise UnusedOptionError(flag, why)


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
