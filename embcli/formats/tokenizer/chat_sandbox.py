"""The process that runs a chat template, in Jinja's sandbox as transformers sets it up.

The sandbox keeps a template away from files and modules, but not from an endless loop or from
`'a' * 10**12`. Only a process of its own can be stopped in the middle of those.

This is a script, and imports nothing from embcli, so that it starts quickly. It reads lines of
JSON: first its settings, then lists of chats. For each chat it writes `[text, fault, message]`.
"""

import faulthandler
import json
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class RefusalError(Exception):
    """The template's own verdict on a chat."""


class GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for a loss mask, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_body"), [], [], body, lineno=line)

    def _body(self, caller: Callable[[], str]) -> str:
        return caller()


def _refuse(message: object) -> NoReturn:
    raise RefusalError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _as_the_template_sees(message: dict[str, Any]) -> dict[str, Any]:
    """transformers drops null values, and gives the reasoning under the names in common use."""
    message = {key: value for key, value in message.items() if value is not None}
    if key := next((key for key in _REASONING_KEYS if key in message), None):
        return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def _end_process_after(seconds: float) -> None:
    """Zero cancels it. Time on the processor is the same on a busy machine."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


class Sandbox:
    def __init__(self, settings: dict[str, Any]) -> None:
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, loopcontrols]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals["raise_exception"] = _refuse
        jinja.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
        self._settings, self._compiled = settings, cache(jinja.from_string)

    def answer(self, chat: dict[str, Any]) -> tuple[str, str | None, str]:
        try:
            return self._rendered(chat), None, ""
        except (MemoryError, OverflowError, RecursionError) as error:
            return "", "unusable", f"it is past the limit on {_limit_of(error)}"
        except TemplateSyntaxError as error:
            return "", "unusable", f"line {error.lineno} is not valid Jinja: {error.message}"
        except SecurityError as error:
            return "", "unusable", f"the sandbox stopped it: {error}"
        except Exception as error:  # noqa: BLE001 - A template is a program, and can raise anything.
            kind = "refused" if isinstance(error, RefusalError) else "failed"
            return "", kind, str(error)[:200]

    def _rendered(self, chat: dict[str, Any]) -> str:
        settings = self._settings
        source = settings["tool_use" if chat.get("tools") is not None else "default"]
        defaults = {"tools": None, "documents": None, "add_generation_prompt": False}
        messages = {"messages": list(map(_as_the_template_sees, chat["messages"]))}
        text = self._compiled(source).render(defaults | settings["tokens"] | chat | messages)
        if (extra := len(text) - settings["characters"]) > 0 and extra > 10 * len(json.dumps(chat)):
            raise OverflowError
        return text


def _limit_of(error: Exception) -> str:
    return "recursion" if isinstance(error, RecursionError) else "output"


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    with suppress(ImportError, ValueError):  # Not every system can limit memory.
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (settings["bytes"], settings["bytes"]))
    sandbox = Sandbox(settings)
    print("ready", flush=True)  # noqa: T201
    for line in sys.stdin:
        for chat in json.loads(line):
            _end_process_after(settings["seconds"])
            answer = json.dumps(sandbox.answer(chat))
            _end_process_after(0)
            print(answer, flush=True)  # noqa: T201


if __name__ == "__main__":
    main()
