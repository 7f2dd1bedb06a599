"""Chats are rendered as transformers renders them, and a template can do no harm."""

import json

import numpy as np
import pytest

import embcli
from embcli.core import limits
from embcli.formats.tokenizer.chat_template import ChatTemplate
from embcli.sources.models.chat_templates import chat_template_of
from tests.commands.check.support import change_json, tiny_tokenizer

HELLO = {"messages": [{"role": "user", "content": "hello"}]}
TOOLS = [{"type": "function", "function": {"name": "météo", "description": "<b> & 'q'"}}]
CHATS = [
    HELLO,
    HELLO | {"add_generation_prompt": True, "enable_thinking": False},
    HELLO | {"tools": TOOLS},
    {
        "messages": [
            {"role": "system", "content": " Be brief. "},
            {"role": "assistant", "content": None, "tool_calls": TOOLS, "reasoning": "hm"},
            {"role": "stop", "content": "never written"},
        ]
    },
]
EVERY_FEATURE = """
{{- bos_token }}{{ image_token }}{{ pad_token is defined }}{{ strftime_now('%%') }}
{% set seen = namespace(count=0) %}
{% if tools is not none %}
    {{ tools | tojson }}{{ tools | tojson(indent=1, sort_keys=true) }}
{% endif %}
{% for message in messages %}
    {% if message.role == 'stop' %}{% break %}{% endif %}
    {% set seen.count = seen.count + 1 %}
    {% generation %}
<{{ message.role }}>{{ message.content | trim }}{{ message.reasoning_content }}{{ eos_token }}
    {% endgeneration %}
    {{ message.tool_calls | default([]) | length }} {{ message.thinking }}
{% endfor %}
{% if add_generation_prompt %}<assistant {{ enable_thinking }}>{% endif %}{{ seen.count }}
"""


def by_transformers(tokenizer, chat):
    others = {key: value for key, value in chat.items() if key != "messages"}
    return tokenizer.apply_chat_template(chat["messages"], tokenize=False, **others)


@pytest.mark.parametrize("stored", ["in files", "in the settings", "in memory"])
def test_it_renders_what_transformers_renders(tmp_path, stored):
    import transformers

    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = {"default": EVERY_FEATURE, "tool_use": f"tools:{EVERY_FEATURE}"}
    tokenizer.save_pretrained(tmp_path, save_jinja_files=stored == "in files")
    change_json(tmp_path / "tokenizer_config.json", image_token="w7")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    table = embcli.open_table(
        np.zeros((200, 2)), vocab=tokenizer if stored == "in memory" else tmp_path
    )
    rendered = chat_template_of(table).render(CHATS)
    assert rendered == [(by_transformers(tokenizer, chat), None, "") for chat in CHATS]


def test_a_published_template(hub_model):
    import transformers

    folder = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    *rendered, failed = chat_template_of(embcli.open_table(folder)).render(CHATS)
    assert [each.text for each in rendered] == [by_transformers(tokenizer, c) for c in CHATS[:3]]
    with pytest.raises(Exception, match="content") as theirs:
        by_transformers(tokenizer, CHATS[3])
    assert (failed.fault, failed.message) == ("failed", str(theirs.value))


LOOP = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (LOOP, "limit on time"),
        ("{{ 9 ** (9 ** 9) }}", "limit on time"),
        ("{{ messages[0].content * 10 ** 12 }}", "limit on output"),
        ("{{ messages[0].content | center(2000000) }}", "limit on output"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit on recursion"),
        ("{{ messages.__class__.__base__ }}", "sandbox stopped it"),
        ("{{ messages.append(1) }}", "sandbox stopped it"),
        ("\n{% if %}", "line 2 is not valid Jinja"),
    ],
)
def test_a_template_is_stopped_once_for_all_chats(monkeypatch, text, reason):
    monkeypatch.setattr(limits, "TEMPLATE_TIME", limits.TEMPLATE_TIME._replace(most=0.1))
    first, *others = ChatTemplate("", text).render([HELLO] * 1000)
    assert (first.fault, set(others)) == ("unusable", {first})
    assert reason in first.message


def test_one_bad_chat_spoils_no_other_and_a_long_chat_is_within_the_limit():
    text = "{{ messages[0].content or raise_exception('it is empty') }}"
    long = "é\ud83d" * (1 << 20)
    chats = [{"messages": [{"content": content}]} for content in ("", long)]
    refused, rendered = ChatTemplate("", text).render(chats)
    assert refused == ("", "refused", "it is empty")
    assert json.dumps(rendered.text) == json.dumps(long)
