"""A sample never proves that a head is tied, and `info` downloads little to find out."""

import pytest

import embcli
from embcli.sources.models import inventory
from tests.tiny_models import TABLE, model_files, save, values

SOURCE = "hf:org/model"


@pytest.mark.parametrize("changed_rows", [[], [4321]])
def test_only_check_compares_a_large_head(empty_hub, monkeypatch, changed_rows):
    monkeypatch.setattr(inventory, "_SMALL_DOWNLOAD", 1_000_000)
    table, head = values(9000, 64), values(9000, 64)
    head[changed_rows] += 1
    weights = {"model.safetensors": save({TABLE: table, "lm_head.weight": head})}
    empty_hub.push(model_files(table, tie_word_embeddings=True) | weights)

    info = embcli.info(SOURCE)
    assert info.tied is None
    assert "would download" in str(info)
    assert empty_hub.sent < table.nbytes / 2

    found = [(each.code, each.ids.tolist()) for each in embcli.check(SOURCE).findings]
    assert found == [("tie-mismatch", changed_rows)] * len(changed_rows)
