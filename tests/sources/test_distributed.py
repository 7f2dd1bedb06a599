"""torch distributed checkpoints from a real run of two processes, against torch's own reader."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import embcli
from embcli.storage import tiles
from tests.support import ArrayMatrix, run, same_bits

pytestmark = pytest.mark.filterwarnings("ignore:.*joined 2 shards")
LAYOUTS = ["placed", "index_per_rank", "file_per_chunk", "safetensors_inside", "hugging_face"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    if sys.platform == "win32" or not torch.distributed.is_available():
        pytest.skip("the run needs fork and torch.distributed")
    folder = tmp_path_factory.mktemp("distributed")
    script = Path(__file__).with_name("distributed_run.py")
    subprocess.run([sys.executable, script, folder], check=True, timeout=300)
    return folder


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_tensor_is_what_torch_reads(saved, layout):
    source, whole = embcli.open_source(saved / layout), torch.load(saved / "placed.pt")
    assert set(source.tensors) == set(whole)
    for name, expected in whole.items():
        assert source.tensors[name].shape == expected.shape
        assert same_bits(source.tensors[name].to_array(), expected.float().numpy()), name
        matrix = source.tensors[name].open()
        ids = np.arange(matrix.shape[0])[::-1].repeat(2)
        assert same_bits(matrix.rows(ids), expected.float().numpy().reshape(matrix.shape)[ids])
    assert (source.table().origin.tensor, source.table().dtype) == (
        "tok_embeddings.weight",
        "bfloat16",
    )


def test_the_folder_or_any_file_gives_the_table_and_not_the_optimisers_state(saved, keep):
    expected = torch.load(saved / "fsdp.pt")["model"]["tok_embeddings.weight"].numpy()
    top = keep({f"step-1/{name}": data for name, data in files_of(saved / "fsdp").items()})
    for name in ["/.metadata", "/__1_0.distcp"] + [""] * keep.has_listing:
        table = embcli.open_table(f"{top}/step-1{name}")
        assert same_bits(table.lookup([100, 0, 51, 50]), expected[[100, 0, 51, 50]])
    info = run("info", f"{top}/step-1/.metadata", "--format", "json").json()
    assert (info["format"], info["parameters"]) == ("torch-distributed", 101 * 15)


def test_a_lookup_opens_only_the_file_with_its_row(saved):
    with embcli.open_source(saved / "fsdp") as source, source.open_files.collecting():
        source.table().lookup(100)
    assert {path.name for path in source.open_files.inputs} == {".metadata", "__1_0.distcp"}


@pytest.mark.parametrize(
    ("layout", "lost", "said"),
    [
        ("fsdp", ["__1_0.distcp"], "__1_0.distcp"),
        ("fsdp", [".metadata"], ".metadata is missing"),
        ("index_per_rank", ["__1.metadata"], "__1.metadata"),
        ("index_per_rank", ["__1.metadata", "__1_0.distcp"], "no chunk holds its [0:101, 4:7]"),
        ("hugging_face", ["shard-00001-model-00001-of-00001.safetensors"], "shard-00001"),
    ],
)
def test_a_missing_piece_is_named(saved, tmp_path, layout, lost, said):
    folder = shutil.copytree(saved / layout, tmp_path / "copy")
    for name in lost:
        (folder / name).unlink()
    for source in (folder, max(folder.iterdir())):
        run("lookup", source, "0").fails(said)


def test_a_missing_last_shard_shows_only_against_the_configuration(saved, tmp_path):
    folder = shutil.copytree(saved / "hugging_face", tmp_path / "copy")
    assert "nothing in the folder says" in run("lookup", folder, "0").ok().err
    (folder / "config.json").write_text('{"vocab_size": 101, "hidden_size": 7}')
    assert run("lookup", folder, "0").ok().err == ""
    (folder / "config.json").write_text('{"vocab_size": 150, "hidden_size": 7}')
    run("lookup", folder, "0").fails("lacks shard-00003")


def test_a_file_of_chunks_under_another_name_is_refused(saved):
    data = (saved / "fsdp/__0_0.distcp").read_bytes()
    run("check", "-", stdin=data).fails("several torch files end to end")
    shard = next((saved / "hugging_face").glob("shard-00002-*")).read_bytes()
    run("check", "-", stdin=shard).fails("standard input is one part of a checkpoint")


def test_a_cut_file_or_one_from_another_save_is_an_error(saved, tmp_path):
    folder = shutil.copytree(saved / "placed", tmp_path / "copy")
    (folder / "__1_0.distcp").write_bytes((saved / "placed/__1_0.distcp").read_bytes()[:100])
    run("lookup", folder, "0").fails("__1_0.distcp is cut short")
    shutil.copy(saved / "fsdp/__1_0.distcp", folder)
    run("lookup", folder, "0").fails("__1_0.distcp")


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [
        ("relative_path", "../x", "outside its folder"),
        ("transform_descriptors", ["z"], "extension"),
    ],
)
def test_an_index_that_cannot_be_followed(saved, tmp_path, field, value, said):
    folder = shutil.copytree(saved / "fsdp", tmp_path / "copy")
    index = pickle.loads((folder / ".metadata").read_bytes())
    for place in index.storage_data.values():
        setattr(place, field, value)
    (folder / ".metadata").write_bytes(pickle.dumps(index))
    run("lookup", folder, "0").fails(said)


def test_tiles_are_opened_again_when_there_are_too_many_to_keep_open():
    whole, opened = np.arange(600, dtype=np.float32).reshape(300, 2), []

    def tile(row):
        def open_tile():
            opened.append(row)
            return ArrayMatrix(whole[row : row + 1])

        return tiles.Tile(range(row, row + 1), slice(0, 2), open_tile)

    matrix = tiles.TiledMatrix(whole.shape, "float32", [*map(tile, range(300))])
    assert same_bits(matrix.read(0, 300), whole)
    assert same_bits(matrix.rows(np.array([299, 0])), whole[[299, 0]])
    assert opened == [*range(300), 0]
