"""A file that cannot be read is never taken for one that is not there."""

import errno
import os
from pathlib import Path

import pytest

from tests.sources.test_hub import put_in_hf_cache
from tests.support import run
from tests.tiny_models import as_json, model_files, values, write_folder

FILES = model_files(values(300, 16))
SIDE_FILES = ["tokenizer.json", "config.json", "tokenizer_config.json", "generation_config.json"]


@pytest.mark.parametrize(
    ("name", "status"), [*zip(SIDE_FILES, (403, 401, 500, 451), strict=True), ("config.json", 410)]
)
def test_only_not_found_means_absent(web, name, status):
    top = web.put(FILES)
    web.statuses[f"/top/{name}"] = status
    for source in (top, f"{top}/model.safetensors"):
        run("check", source).fails(name, f"HTTP {status}")


def test_a_denied_configuration_beside_weights_of_another_name(web):
    top = web.put({**FILES, "best.safetensors": FILES["model.safetensors"]})
    del web.files["/top/model.safetensors"]
    web.statuses["/top/config.json"] = 403
    run("lookup", f"{top}/best.safetensors", 1).fails("config.json", "HTTP 403")


def test_a_folder_opens_though_its_own_url_is_denied(web):
    web.statuses["/top"] = 403
    run("check", web.put(FILES)).ok()


def test_where_missing_files_are_denied_too_rows_are_read_but_nothing_passes(web, tmp_path):
    top, web.missing_status = web.put(FILES), 403
    run("lookup", top, "w3").ok()
    run("check", top).fails("could not check", "does not say whether")
    web.statuses["/top/tokenizer.json"] = 403
    run("convert", top, "-o", tmp_path / "t.safetensors").fails("could not find the tokens")
    run("diff", top, top).fails("could not find the tokens")


def test_a_link_that_is_signed_for_one_file_opens_that_file(web):
    top, web.missing_status = web.put({"t.safetensors": FILES["model.safetensors"]}), 403
    run("check", f"{top}/t.safetensors?sig=1").ok()


def test_a_denied_object_in_a_bucket(s3, monkeypatch):
    top = s3.put(FILES, ACL="public-read")
    s3.put({"tokenizer.json": FILES["tokenizer.json"]}, top)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    run("check", top).fails("tokenizer.json")


def test_offline_a_partly_cached_model_does_not_pass(empty_hub, monkeypatch):
    folder = put_in_hf_cache({name: FILES[name] for name in ("config.json", "model.safetensors")})
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    run("check", "hf:org/model").fails("could not check", "may lack files")
    tree = {"format_version": 1, "files": dict.fromkeys(FILES, 0)}
    write_folder(folder, {f"trees/{1:040x}.json": as_json(tree)})
    run("check", "hf:org/model").fails("could not check", "tokenizer.json is not cached")


@pytest.mark.parametrize("name", SIDE_FILES)
def test_a_broken_link_is_named(tmp_path, name):
    folder = write_folder(tmp_path / "m", {key: FILES[key] for key in FILES.keys() - {name}})
    (folder / name).symlink_to("../blobs/gone")
    run("check", folder).fails(name, "link to ../blobs/gone")


def test_a_file_that_may_not_be_looked_at_is_named(tmp_path, monkeypatch):
    folder, stat = write_folder(tmp_path / "m", FILES), Path.stat

    def denying(path, **keywords):  # chmod would not stop root
        if path.name == "tokenizer.json":
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return stat(path, **keywords)

    monkeypatch.setattr(Path, "stat", denying)
    run("check", folder).fails("tokenizer.json: Permission denied")


def test_a_damaged_configuration_beside_weights_of_another_name(tmp_path):
    files = {**FILES, "config.json": FILES["config.json"][:-9]}
    files["best.safetensors"] = files.pop("model.safetensors")
    folder = write_folder(tmp_path / "m", files)
    run("check", folder / "best.safetensors").fails("config.json")
