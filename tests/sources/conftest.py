import os
from contextlib import closing

import pytest

from embcli.sources.remote import download
from tests.hub_server import TOKEN, Hub
from tests.tiny_models import write_folder
from tests.web_server import WebServer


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
    monkeypatch.setattr(download, "RETRY_DELAYS", (0, 0, 0))
    yield server
    server.close()


@pytest.fixture
def web(monkeypatch, cache_dir):
    """A web server on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "RETRY_DELAYS", (0, 0, 0))
    with closing(WebServer()) as server:
        yield server


@pytest.fixture(scope="session")
def _s3_server():
    for package in ("s3fs", "moto", "flask"):
        pytest.importorskip(package, reason=f"the S3 tests need {package}")
    from tests.s3_server import S3Server

    with closing(S3Server()) as server:
        yield server


@pytest.fixture
def s3(_s3_server, monkeypatch, tmp_path, cache_dir):
    """An S3 server on loopback, with dummy keys and none of the user's AWS settings."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in _s3_server.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    return _s3_server


PLACES = ["disk", "hub", "hub mirror", "hub cache", "web", "s3"]


@pytest.fixture(params=PLACES)
def keep(request, tmp_path):
    """`keep(files)` puts a folder's files in each place in turn, and returns the folder's name.

    `keep.has_listing` is False where the server gives no list of files.
    """

    def keep_files(files):
        if request.param == "disk":
            return str(write_folder(tmp_path / "kept", files))
        if request.param in ("web", "s3"):
            return request.getfixturevalue(request.param).put(files)
        hub = request.getfixturevalue("empty_hub")
        commit, hub.has_listing = hub.push(files), keep_files.has_listing
        if request.param == "hub cache":
            cached = tmp_path / "hf/hub/models--org--model"
            write_folder(cached, {"refs/main": commit.encode()})
            write_folder(cached / "snapshots" / commit, files)
        return "hf:org/model"

    keep_files.has_listing = request.param not in ("hub mirror", "web")
    return keep_files
