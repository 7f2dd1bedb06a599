"""`hf:ORG/NAME[@REVISION]`: a model in the local Hugging Face cache."""

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.sources.folders import LocalFolder
from embcli.sources.hub_cache import CachedRepository
from embcli.sources.model import read_model


def read_hub_model(source: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    repository, commit = model_location(source)
    if commit is None:
        raise EmbcliError(f"{source} is not in the Hugging Face cache", "Download it first.")
    folder = LocalFolder(CachedRepository(repository).snapshot(commit))
    return read_model(folder, options, as_vocabulary)


def model_location(source: str) -> tuple[str, str | None]:
    """What `from_pretrained` takes: a folder or a repository, and the commit that embcli reads."""
    if not source.startswith("hf:"):
        return source, None
    repository, _, revision = source[3:].partition("@")
    return repository, CachedRepository(repository).commit_of(revision or "main")
