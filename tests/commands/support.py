"""Compare a library function with its command."""

import json
import pickle

from tests.support import run


def without_timings(data):
    if isinstance(data, dict):
        return {key: without_timings(item) for key, item in data.items() if "seconds" not in key}
    return list(map(without_timings, data)) if isinstance(data, list) else data


def assert_same_as_command(result, *arguments, stdin=b""):
    """The same JSON, attributes that follow it, and text, HTML and a data frame that render."""
    printed = run(*arguments, "--format", "json", stdin=stdin).json()
    assert without_timings(json.loads(result.to_json())) == without_timings(printed)
    _assert_attributes_follow(result, printed)
    text, html = str(result), result._repr_html_()
    assert text.strip()
    assert "<table" in html or "<p>" in html
    assert "\\ufdd0" not in text + html, "an option was not spelled"
    header = run(*arguments, "--format", "tsv", stdin=stdin).out.partition("\n")[0].split("\t")
    assert len(result.to_pandas().columns) == len(header)
    assert_pickles_as_its_values(result)


def assert_pickles_as_its_values(result):
    data = pickle.dumps(result)
    assert b"embcli.sources" not in data
    assert b"embcli.storage" not in data
    sent = pickle.loads(pickle.dumps(pickle.loads(data)))
    assert type(sent) is type(result)
    for show in (str, repr, type(result).to_json, type(result)._repr_html_):
        assert show(sent) == show(result)
    assert sent.to_pandas().to_csv() == result.to_pandas().to_csv()
    _assert_attributes_follow(sent, json.loads(result.to_json()))


def _assert_attributes_follow(value, data):
    if isinstance(data, dict):
        for key, item in data.items():
            part = value[key] if isinstance(value, dict) else getattr(value, key)
            _assert_attributes_follow(part, item)
    elif isinstance(data, list):
        assert len(value) == len(data)
        for part, item in zip(value, data[:3], strict=False):
            _assert_attributes_follow(part, item)
    elif isinstance(value, str):
        assert "\ufdd0" not in value, "wrap text that names an option in Message"
    elif isinstance(data, int) or data is None:
        assert value == data
