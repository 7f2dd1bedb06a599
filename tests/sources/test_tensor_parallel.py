"""Meta's and Megatron's parts, written with torch.save in the layouts that their code uses."""

import argparse
import shutil

import pytest
import torch

import embcli
from tests.support import run, same_bits
from tests.tiny_models import as_json, torch_bytes, values, write_folder

TABLE, HEAD, QUERY = (torch.from_numpy(values(n, 8, seed=s)) for s, n in enumerate((12, 12, 8)))
POSITIONS = torch.from_numpy(values(5, 8, seed=9))


def meta_files(axis, count=4, **params):
    def part(rank):
        return {
            "tok_embeddings.weight": TABLE.chunk(count, axis)[rank].clone(),
            "layers.0.attention.wq.weight": QUERY.chunk(count, 0)[rank].clone(),
            "layers.0.attention.wo.weight": QUERY.chunk(count, 1)[rank].clone(),
            "norm.weight": torch.ones(8),
            "output.weight": HEAD.chunk(count)[rank].clone(),
        }

    parts = {f"consolidated.{rank:02}.pth": torch_bytes(part(rank)) for rank in range(count)}
    return parts | ({"params.json": as_json(params)} if params else {})


def megatron_files(ranks=2, stages=1):
    def part(rank, stage):
        model = {"encoder": {"layers.0.self_attention.dense.weight": QUERY.chunk(ranks, 1)[rank]}}
        model["encoder"]["layers.0.unknown.weight"] = QUERY + rank
        if stage == 0:
            model["embedding"] = {
                "word_embeddings": {"weight": TABLE.chunk(ranks)[rank].clone()},
                "position_embeddings": {"weight": POSITIONS},
            }
        if stage == stages - 1:
            model["output_layer"] = {"weight": HEAD.chunk(ranks)[rank].clone()}
        arguments = argparse.Namespace(
            tensor_model_parallel_size=ranks,
            pipeline_model_parallel_size=stages,
            hidden_size=8,
            padded_vocab_size=len(TABLE),
        )
        state = {"state": {0: {"exp_avg": TABLE + rank}}}
        return {"args": arguments, "model": {"language_model": model}, "optimizer": state}

    def folder(rank, stage):
        return f"iter_0000020/mp_rank_{rank:02}" + (f"_{stage:03}" if stages > 1 else "")

    return {"latest_checkpointed_iteration.txt": b"20\n"} | {
        f"{folder(rank, stage)}/model_optim_rng.pt": torch_bytes(part(rank, stage))
        for rank in range(ranks)
        for stage in range(stages)
    }


def assert_is_whole(source):
    source = embcli.open_source(source)
    assert same_bits(source.table().lookup([11, 0, 6]), TABLE[[11, 0, 6]].numpy())
    assert same_bits(source.table("head").matrix.to_array(), HEAD.numpy())
    return source


META = [
    (1, {"dim": 8, "vocab_size": -1}),
    (0, {"dim": 8, "vocab_size": 12}),
    (0, {"dim": 8, "vocab_size": -1}),
    (0, {}),
    (1, {}),
]


@pytest.mark.parametrize(("axis", "params"), META)
def test_metas_parts_are_joined_along_the_axis_that_the_width_shows(tmp_path, axis, params):
    source = assert_is_whole(write_folder(tmp_path, meta_files(axis, **params)))
    for name in ("wq", "wo"):
        tensor = source.tensors[f"layers.0.attention.{name}.weight"]
        assert same_bits(tensor.to_array(), QUERY.numpy())
    assert source.tensors["norm.weight"].shape == (8,)


@pytest.mark.parametrize(("axis", "params"), META)
@pytest.mark.parametrize("lost", [[0], [2], [3], [1, 2, 3]])
def test_a_missing_part_of_metas_is_named(tmp_path, axis, params, lost):
    write_folder(tmp_path, meta_files(axis, **params))
    names = [f"consolidated.{rank:02}.pth" for rank in lost]
    for name in names:
        (tmp_path / name).unlink()
    run("lookup", min(tmp_path.glob("*.pth")), "0").fails("lacks", *names)


def test_naming_one_part_opens_them_all_wherever_they_are(keep):
    meta = {f"original/{name}": data for name, data in meta_files(1, dim=8).items()}
    top = keep(meta | megatron_files())
    assert_is_whole(f"{top}/original/consolidated.02.pth")
    assert_is_whole(f"{top}/iter_0000020/mp_rank_01/model_optim_rng.pt")


def test_a_model_in_one_part_is_an_ordinary_torch_file(tmp_path):
    write_folder(tmp_path, meta_files(0, 1, dim=8, vocab_size=12) | megatron_files(1))
    for name in ("consolidated.00.pth", "iter_0000020/mp_rank_00/model_optim_rng.pt"):
        assert assert_is_whole(tmp_path / name).format == "torch"
    assert_is_whole(tmp_path / "iter_0000020")


def test_an_unreadable_tokenizer_leaves_the_ids_usable(tmp_path):
    write_folder(tmp_path, meta_files(0, dim=8) | {"tokenizer.model": b"\xff\xfe\0\0\1"})
    assert "going on without tokens" in run("lookup", tmp_path, "11").ok().err


@pytest.mark.parametrize("stages", [1, 2])
def test_megatrons_parts_are_joined(tmp_path, stages):
    write_folder(tmp_path, megatron_files(2, stages))
    for path in (tmp_path, tmp_path / "iter_0000020", max(tmp_path.glob("*/mp_rank_*"))):
        source = assert_is_whole(path)
    assert same_bits(source.table("position").matrix.to_array(), POSITIONS.numpy())
    layer = "model.language_model.encoder.layers.0"
    dense = source.tensors[f"{layer}.self_attention.dense.weight"]
    assert same_bits(dense.to_array(), QUERY.numpy())
    run("lookup", tmp_path, "0", "--tensor", f"{layer}.unknown").fails("differs between the parts")


@pytest.mark.parametrize("lost", ["00_000", "01_000", "01_001"])
def test_a_missing_part_of_megatrons_is_named(tmp_path, lost):
    write_folder(tmp_path, megatron_files(2, 2))
    (tmp_path / f"iter_0000020/mp_rank_{lost}/model_optim_rng.pt").unlink()
    run("lookup", tmp_path, "0").fails(f"mp_rank_{lost}/model_optim_rng.pt")


def test_deepspeeds_names_for_megatrons_parts(tmp_path):
    parts = [data for name, data in megatron_files().items() if name.endswith(".pt")]
    write_folder(tmp_path, {f"mp_rank_0{n}_model_states.pt": parts[n] for n in range(2)})
    assert_is_whole(tmp_path / "mp_rank_00_model_states.pt")


def test_a_part_of_another_shape_is_an_error(tmp_path):
    write_folder(tmp_path, meta_files(0, dim=8))
    (tmp_path / "consolidated.01.pth").write_bytes(meta_files(1)["consolidated.01.pth"])
    run("show-table", tmp_path).fails("consolidated.01.pth holds [12, 2]", "[3, 8]")


def test_history_takes_parts_for_one_checkpoint_and_not_for_steps(tmp_path):
    megatron = {
        name.partition("/")[2]: data for name, data in megatron_files().items() if "/" in name
    }
    for layout, files in (("meta", meta_files(0, dim=8)), ("megatron", megatron)):
        steps = [str(write_folder(tmp_path / layout / f"iter_{n}", files)) for n in (20, 100)]
        for given in (steps, tmp_path / layout):
            assert embcli.history(given).checkpoints == steps
        run("history", steps[0]).fails("found 1")


@pytest.mark.parametrize(
    ("files", "member"),
    [
        (meta_files(0), "consolidated.00.pth"),
        (meta_files(1), "consolidated.03.pth"),
        (megatron_files(), "iter_0000020/mp_rank_01/model_optim_rng.pt"),
    ],
)
def test_a_part_in_an_archive_is_not_taken_for_the_whole(tmp_path, files, member):
    archive = shutil.make_archive(tmp_path / "all", "zip", write_folder(tmp_path / "run", files))
    command = ("lookup", archive, 0, "--member", member)
    run(*command).fails("one part of a checkpoint", "--source-format torch")
    assert "only a slice" in run(*command, "--source-format", "torch").ok().err
