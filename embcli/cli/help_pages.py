"""Help in plain text: `-h` fits on one screen, and `--help` has every option."""

import re
from typing import TYPE_CHECKING, Any

from typer.core import TyperCommand, TyperGroup

CONTEXT_SETTINGS = {"help_option_names": ["--help"], "max_content_width": 100}
# Where a command finds its arguments in the order in which they were typed.
TYPED_ARGUMENTS = "embcli.arguments"

_SHORT_HELP_LINES = 23  # With the prompt, that fills a terminal of 24.
_FEWEST_OPTIONS = 4  # even on a terminal so narrow that they need more lines
_EXAMPLES = r"^Examples?:\n.*"
_EXAMPLE_LINE = r" +(.*\| )?embcli "
_SHELL_WORD = r"""#.*|(?:"[^"]*"|'[^']*'|\S)+"""
_NARROWEST = 40
_SHARED_SECTIONS = ("Items", "Source", "Output")
# The shared options that -h adds to a command's own, as far as there is room.
_USUAL_OPTIONS = ("--text", "--format", "--output", "--tensor")
# It adds these too where the examples make a random table.
_NEW_TABLE_OPTIONS = ("--dim", "--padding-idx", "--seed")


class _FitsTheTerminal(TyperCommand if TYPE_CHECKING else object):  # type: ignore[misc]
    def format_usage(self, ctx: Any, formatter: Any) -> None:
        # Every help page calls this first. By default the formatter is at least 50 columns wide.
        formatter.width = min(formatter.width, _terminal_width())
        super().format_usage(ctx, formatter)

    def get_help(self, ctx: Any) -> str:
        return _fitted(super().get_help(ctx))


class HelpfulCommand(_FitsTheTerminal, TyperCommand):
    """Groups its options under headings, and has a short help too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[TYPED_ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        # typer writes {SOURCE}, which reads as a choice.
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections.setdefault(_section_of(parameter), []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    _write_options(formatter, records)

    def short_help_page(self, ctx: Any) -> str:
        """The purpose, the examples, and as many options as fit."""
        found = re.search(_EXAMPLES, self.help or "", re.MULTILINE | re.DOTALL)
        examples = found[0].rstrip() if found else ""
        options = self._most_needed_first(ctx, examples)
        while (page := self._page(ctx, examples, options)).count("\n") >= _SHORT_HELP_LINES:
            if len(options) <= _FEWEST_OPTIONS or {*options[-1].opts} & {*examples.split()}:
                break
            options.pop()
        return page

    def _most_needed_first(self, ctx: Any, examples: str) -> list[Any]:
        """The options that the examples use, then the command's own, then the usual shared ones."""
        options = [
            each
            for each in self.params
            if each.get_help_record(ctx) and _section_of(each) != "Arguments"
        ]
        by_flag = {flag: each for each in options for flag in each.opts}
        own = [each.opts[0] for each in options if _section_of(each) not in _SHARED_SECTIONS]
        for_new_table = (
            _NEW_TABLE_OPTIONS if re.search("--dim|random:|nn.Embedding", examples) else ()
        )
        flags = [*examples.split(), *for_new_table[:2], *own, *_USUAL_OPTIONS, *for_new_table]
        return [*dict.fromkeys(by_flag[flag] for flag in flags if flag in by_flag and flag != "-h")]

    def _page(self, ctx: Any, examples: str, options: list[Any]) -> str:
        formatter = ctx.make_formatter()
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        formatter.write_text((self.help or "").partition("\n\n")[0])
        if examples:
            formatter.write(f"\n{examples}\n")
        shown = [each for each in self.params if each in options]
        shown.sort(key=lambda each: _section_of(each) in _SHARED_SECTIONS)
        with formatter.section("Options"):
            _write_options(formatter, [each.get_help_record(ctx) for each in shown])
        formatter.write_paragraph()
        formatter.write_text(f"`{ctx.command_path} --help` explains more, and has every option.")
        return _fitted(formatter.getvalue())


def grouped_by_job(jobs: dict[str, tuple[str, ...]]) -> type[TyperGroup]:
    """The class of a main command whose help lists each job, with its commands."""

    class GroupedCommands(_FitsTheTerminal, TyperGroup):
        def short_help_page(self, ctx: Any) -> str:
            """The purpose, the examples and the first job. The other commands are only named."""
            purpose, examples, *_ = (self.help or "").split("\n\n")
            (first_job, first_commands), *others = jobs.items()
            formatter = ctx.make_formatter()
            self.format_usage(ctx, formatter)
            formatter.write_paragraph()
            formatter.write_text(f"{purpose}\n\n{examples}")
            self._write_job(formatter, first_job, first_commands)
            with formatter.section("Other commands"):
                formatter.write_text(", ".join(name for _, names in others for name in names))
            formatter.write_paragraph()
            formatter.write_text(
                "`embcli COMMAND -h` has examples. `embcli --help` describes every command."
            )
            return _fitted(formatter.getvalue())

        def format_commands(self, ctx: Any, formatter: Any) -> None:
            for job, names in jobs.items():
                self._write_job(formatter, job, names)

        def _write_job(self, formatter: Any, job: str, names: tuple[str, ...]) -> None:
            width = max(map(len, self.commands), default=0)
            commands = [self.commands[name] for name in names if name in self.commands]
            with formatter.section(job):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(200)) for each in commands]
                )

        def format_options(self, ctx: Any, formatter: Any) -> None:
            self.format_commands(ctx, formatter)
            records = [parameter.get_help_record(ctx) for parameter in self.get_params(ctx)]
            with formatter.section("Options"):
                _write_options(formatter, [record for record in records if record])

    return GroupedCommands


def _terminal_width() -> int:
    import shutil

    return max(shutil.get_terminal_size().columns, _NARROWEST)


def _fitted(page: str) -> str:
    """Wrap the lines that the formatter leaves as written. An example can still be pasted."""
    import textwrap

    width, lines, is_continued = _terminal_width(), [], False
    for line in page.rstrip().splitlines():
        is_example = is_continued or bool(re.match(_EXAMPLE_LINE, line))
        is_continued = line.endswith("\\")
        indent = " " * (len(line) - len(line.lstrip()))
        if len(line) <= width:
            lines.append(line)
        elif is_example:
            lines.append(_continued(line.strip(" \\"), indent, width) + " \\" * is_continued)
        else:
            text = indent + " ".join(re.sub(r"  +", ": ", line.strip()).split())
            lines.append(textwrap.fill(text, width, subsequent_indent=f"{indent}  "))
    return "\n".join(lines)


def _continued(command: str, indent: str, width: int) -> str:
    """Break a shell command between its words, with a backslash at each break."""
    first, *words = re.findall(_SHELL_WORD, command)
    lines = [indent + first]
    for word in words:
        if len(f"{lines[-1]} {word} \\") <= width:
            lines[-1] += f" {word}"
        else:
            # A word that is too long to indent starts at the margin.
            room = max(0, width - len(f"{word} \\"))
            lines.append(f"{indent}  "[:room] + word)
    return " \\\n".join(lines)


def _write_options(formatter: Any, records: list[Any]) -> None:
    # On a narrow terminal, each description goes below its option.
    formatter.write_dl(records, col_max=24 if formatter.width >= 60 else 2)


def _section_of(parameter: Any) -> str:
    usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
    return getattr(parameter, "rich_help_panel", None) or usual
