import pytest

from embcli.sources.hub import client as hub_client
from tests.hub_server import TOKEN, Hub
from tests.tiny_models import write_folder


@pytest.fixture
def empty_hub(tmp_path, monkeypatch, cache_dir):
    """A hub on loopback that `hf:` names go to, with empty caches."""
    server = Hub()
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(hub_client, "RETRY_DELAYS", (0, 0, 0))
    yield server
    server.close()


PLACES = ["disk", "hub", "hub mirror", "hub cache"]


@pytest.fixture(params=PLACES)
def keep(request, tmp_path):
    """`keep(files)` puts a folder's files in each place in turn, and returns the folder's name.

    `keep.has_listing` is False where the server gives no list of files.
    """

    def keep_files(files):
        if request.param == "disk":
            return str(write_folder(tmp_path / "kept", files))
        hub = request.getfixturevalue("empty_hub")
        commit, hub.has_listing = hub.push(files), keep_files.has_listing
        if request.param == "hub cache":
            cached = tmp_path / "hf/hub/models--org--model"
            write_folder(cached, {"refs/main": commit.encode()})
            write_folder(cached / "snapshots" / commit, files)
        return "hf:org/model"

    keep_files.has_listing = request.param != "hub mirror"
    return keep_files
