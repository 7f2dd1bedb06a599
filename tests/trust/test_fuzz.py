"""The short, seeded run. The readers' own tests cut their files at every length."""

import pytest

from tests.trust import fuzz


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    return fuzz.targets(tmp_path_factory.mktemp("fuzz"))


def faults(cases):
    found = (
        (target.path.name, data, fuzz.fault(target, data, command))
        for target, data, command in cases
    )
    return [fault for fault in found if fault[2]]


def test_mutated_files_give_a_result_or_a_message(targets):
    assert faults(fuzz.mutations(targets, 1500, seed=1)) == []


def test_cut_files_give_a_result_or_a_message(targets):
    # Every 13th length, or about 200 lengths of a larger file.
    cuts = (fuzz.cuts(each, step=max(13, each.path.stat().st_size // 200 | 1)) for each in targets)
    assert faults(case for cases in cuts for case in cases) == []


def test_the_fuzzer_sees_a_crash(targets, monkeypatch):
    monkeypatch.setattr("embcli.sources.files.detect", lambda *args: [][0])
    assert "IndexError" in fuzz.fault(targets[0], b"a\n", targets[0].commands[0])
