"""The guides work on real models. They have a file of their own, so another worker can run them."""

import pytest

from tests import examples


@pytest.mark.parametrize("page", examples.GUIDES, ids=lambda page: page.name)
def test_each_example_prints_what_the_guide_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    assert examples.with_real_output(text) == text
