import os
from pathlib import Path

import pytest

from embcli.storage import partial
from tests.support import TINY, run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX locks and links")


def test_a_sweep_just_before_the_rename_takes_nothing(tmp_path, monkeypatch):
    replace = Path.replace

    def after_a_sweep(path, target):
        partial.clear_leftovers(path.parent)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", after_a_sweep)
    run("lookup", TINY, 1, "-o", tmp_path / "out.tsv").ok()
    assert (tmp_path / "out.tsv").read_text().startswith("seq")


def test_a_sweep_just_before_the_lock_costs_one_more_try(tmp_path, monkeypatch):
    lock = partial._try_lock

    def after_a_sweep(file):
        monkeypatch.setattr(partial, "_try_lock", lock)
        partial.clear_leftovers(tmp_path)
        return lock(file)

    monkeypatch.setattr(partial, "_try_lock", after_a_sweep)
    path, file = partial.create_partial(tmp_path / "out.tsv")
    with file:
        assert list(tmp_path.iterdir()) == [path]


def test_a_link_to_itself_is_no_internal_error(tmp_path):
    (out := tmp_path / "out.tsv").symlink_to("out.tsv")
    run("lookup", TINY, 1, "-o", out).ok()
    assert out.read_text().startswith("seq")
