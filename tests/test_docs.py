"""The manual says what the product does."""

import re

import pytest
import typer

from embcli.cli.app import COMMANDS, make_app
from embcli.core import limits
from embcli.formats import registry
from tests import examples
from tests.support import ROOT

DOCS = ROOT / "docs"


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [*filter(examples.steps, examples.PAGES)], ids=lambda page: page.name
)
def test_each_example_prints_what_the_page_shows(page, tmp_path):
    examples.prepare(tmp_path)
    for command, shown in examples.steps(page):
        actual = examples.output_of(command, tmp_path)
        assert examples.matches(shown, actual), f"$ {command}\n{actual}"


def test_the_comparison_of_examples_can_fail():
    assert examples.matches("a\n...\nd\n", "a\nb\nc\nd\n")
    assert not examples.matches("a\n...\nd\n", "a\nb\nc\n")
    assert not examples.matches("0.1234\n", "0.1235\n")


@pytest.mark.parametrize("page", examples.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(linked), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", name).lower().replace(" ", "-") for name in headings
            ]


def test_the_readme_lists_every_page():
    readme = text_of(ROOT / "README.md")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_command_reference_has_every_option_and_no_other():
    def options_in(text):
        return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]", text))

    _, *parts = re.split(r"^### (.*)\n", text_of(DOCS / "commands.md"), flags=re.MULTILINE)
    sections = {
        name: body.partition("\n## ")[0] for name, body in zip(parts[::2], parts[1::2], strict=True)
    }
    shared = options_in("".join(body for name, body in sections.items() if name not in COMMANDS))
    everywhere = {"--help"}
    for name, command in typer.main.get_command(make_app()).commands.items():
        declared = options_in(" ".join(" ".join(option.opts) for option in command.params))
        visible = {option for option in declared if not option.endswith(("-a", "-b"))}
        assert visible - shared - options_in(sections[name]) == set(), name
        assert options_in(sections[name]) - declared == set(), name
        everywhere |= declared
    assert shared - everywhere == set()


def test_every_format_and_limit_is_documented():
    page = text_of(DOCS / "sources.md")
    assert [format_.name for format_ in registry.FORMATS if f"`{format_.name}`" not in page] == []
    for limit in vars(limits).values():
        if isinstance(limit, limits.Limit):
            assert f"| {limit.name} | {limit.most:,} {limit.unit} |".lower() in page.lower()


def test_the_python_example_runs(monkeypatch):
    (script,) = re.findall(r"```python\n(.*?)```", text_of(DOCS / "commands.md"), re.DOTALL)
    monkeypatch.chdir(ROOT)
    names = {}
    exec(script, names)
    assert names["layer"].padding_idx == 0
