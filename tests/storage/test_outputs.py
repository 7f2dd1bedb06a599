"""What an output does to links, and who may read it."""

import stat
import sys

import numpy as np
import pytest

from tests.support import run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")


@pytest.mark.parametrize(
    "line",
    [
        "convert sample:vectors -o out.safetensors",
        "convert sample:vectors -o out.npy",
        "lookup sample:vectors king -o out.tsv",
        "check sample:vectors -o out.json",
        "plot sample:vectors --kind norms -o out.svg",
    ],
)
def test_a_link_is_replaced_and_its_target_keeps_its_bytes(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    (blob := tmp_path / "blob").write_bytes(b"shared")
    (link := tmp_path / line.split()[-1]).symlink_to("blob")
    (tmp_path / "out.vocab.txt").symlink_to("blob")
    run(*line.split()).fails("already exists")
    run(*line.split(), "--force").ok()
    assert blob.read_bytes() == b"shared"
    assert not link.is_symlink()


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_an_output_is_no_more_readable_than_its_source(tmp_path, mode):
    np.save(source := tmp_path / "t.npy", np.eye(2))
    source.chmod(mode)
    run("convert", source, "-o", out := tmp_path / "t.safetensors").ok()
    assert stat.S_IMODE(out.stat().st_mode) & 0o007 == 0
    assert mode == 0o640 or stat.S_IMODE(out.stat().st_mode) == 0o600
