"""Conversations, under templates that behave as each family's does."""

import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import interv
from interv.data.messages import NEUTRAL_REQUEST, Message
from interv.errors import InputError
from interv.models.checkpoint import open_checkpoint
from interv.models.tokens import TooLong, encode, encode_pair, reply_of, with_prefix
from tests import literal
from tests.support import SMOL, tiny_tokenizer

_TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
_PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
TEMPLATES = {
    "chatml": _TURNS + _PROMPT,
    "default system": "{% if messages[0].role != 'system' %}<|im_start|>system\nHelp.<|im_end|>\n{% endif %}"
    + _TURNS
    + _PROMPT,
    "headers": "{{ bos_token }}{% for m in messages %}<|head|>{{ m.role }}<|/head|>\n\n{{ m.content | trim }}"
    "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|head|>assistant<|/head|>\n\n{% endif %}",
    "inst": "{% for m in messages %}{% if m.role == 'system' %}"
    "<s>[INST] <<SYS>>\n{{ m.content }}\n<</SYS>>\n\n"
    "{% elif m.role == 'user' %}{% if loop.first or loop.previtem.role != 'system' %}<s>[INST] {% endif %}"
    "{{ m.content }} [/INST]{% else %} {{ m.content }} </s>{% endif %}{% endfor %}",
}
SWITCHED = TEMPLATES["chatml"] + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
ALWAYS_THINKS = TEMPLATES["chatml"] + "{{ '<think>\n' }}"
CHANNELS = "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}"
CHANNELS += "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
TALK = (
    Message("system", "Be brief."),
    Message("user", "Hello"),
    Message("assistant", "Hi!"),
    Message("user", "Name a city."),
)
each_template = pytest.mark.parametrize("name", TEMPLATES)


@pytest.fixture(scope="module")
def using(tiny):
    checkpoint = open_checkpoint(tiny("llama"))

    def made(template, adds_bos=True):
        tokenizer = tiny_tokenizer(adds_bos)
        tokenizer.add_tokens(["<|im_start|>", "<|im_end|>", "<|head|>", "<|/head|>"], special_tokens=True)
        tokenizer.chat_template = TEMPLATES.get(template, template)
        return replace(checkpoint, tokenizer=tokenizer)

    return made


def theirs(checkpoint, messages, prompt=True):
    turns = [message._asdict() for message in messages]
    return checkpoint.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=prompt)


def ours(checkpoint, text, **options):
    return checkpoint.tokenizer.decode(encode(checkpoint, text, **options))


@each_template
@pytest.mark.parametrize("adds_bos", [False, True])
def test_a_conversation_is_the_templates_text_with_at_most_one_first_bos(using, name, adds_bos):
    checkpoint = using(name, adds_bos)
    expected = theirs(checkpoint, TALK)
    with_bos = "<s>" + expected.removeprefix("<s>")
    assert ours(checkpoint, TALK) == (with_bos if adds_bos else expected)
    assert ours(checkpoint, TALK, bos=True) == ours(checkpoint, expected, bos=True) == with_bos
    assert encode(checkpoint, expected) == encode(checkpoint, TALK)


def test_system_applies_where_a_prompt_has_none(using):
    checkpoint = using("chatml")
    assert encode(checkpoint, TALK[1:], system="Be brief.") == encode(checkpoint, TALK)
    assert encode(checkpoint, TALK, system="Ramble.") == encode(checkpoint, TALK)
    assert encode(checkpoint, "Hello", system="Be brief.") == encode(checkpoint, TALK[:2])


@pytest.mark.parametrize("options", [{}, {"bos": True}, {"chat": True}])
def test_a_typed_bos_is_never_doubled(using, options):
    checkpoint = using("headers")
    assert encode(checkpoint, "<s>Today I", **options) == encode(checkpoint, "Today I", **options)
    assert with_prefix(checkpoint, "<s>Today I", "Tea. ") == "<s>Tea. Today I"


@each_template
@pytest.mark.parametrize("turns", [TALK, TALK[1:], TALK[:2], TALK[1:2]], ids=len)
def test_templated_text_takes_its_prefix_inside_and_no_second_template(using, name, turns):
    checkpoint = using(name)
    prefixed = (*turns[:-1], Message("user", "Tea. " + turns[-1].content))
    assert with_prefix(checkpoint, turns, "Tea. ") == prefixed
    for cut in ("", "<s>", "<|im_start|>system\nHelp.<|im_end|>\n"):
        text, expected = (theirs(checkpoint, each).removeprefix(cut) for each in (turns, prefixed))
        assert with_prefix(checkpoint, text, "Tea. ") == expected
        for refused in (encode, encode_pair):
            with pytest.raises(InputError, match="templated already"):
                refused(checkpoint, text, chat=True)


def test_a_text_that_only_mentions_a_mark_is_not_templated(using):
    checkpoint, text = using("inst"), "What does [INST] mean?"
    assert ours(checkpoint, text, chat=True) == f"<s>[INST] {text} [/INST]"
    assert with_prefix(checkpoint, text, "Tea. ") == f"Tea. {text}"


@pytest.mark.parametrize(
    ("asking", "date"),
    [
        ("{{ date_string }}", "26 Jul 2024"),
        ("{{ strftime_now('%Y-%m-%d') }}", "2024-07-26"),
        ("{% set f = '%A, %B %-d, %Y at %H:%M' %}{{ strftime_now(f) }}", "Friday, July 26, 2024 at 00:00"),
        ("{% macro day() %}{{ strftime_now('%d') | int - 1 }}{% endmacro %}{{ day() }}", "25"),
        ("\n{% if strftime_now is defined %}{{ strftime_now('%-m/%y') }}{% endif %}", "\n7/24"),
    ],
)
def test_the_date_is_fixed_however_it_is_asked_for(using, asking, date):
    assert ours(using(asking + " {{ messages[0].content }}", False), "Hi", chat=True) == f"{date} Hi"


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + _TURNS,
        _TURNS.replace("in messages", "in messages if m.role != 'system'"),
    ],
    ids=["rejected", "dropped"],
)
def test_a_template_with_no_system_turn_says_so(using, template):
    assert "Hello" in ours(using(template), TALK[1:])
    with pytest.raises(InputError, match="takes no system turn"):
        encode(using(template), "Hello", system="Be brief.")


def test_a_templates_own_complaint_is_passed_on(using):
    strict = "{% if messages[1] %}{{ raise_exception('Roles must alternate') }}{% endif %}" + _TURNS
    with pytest.raises(InputError, match="user, user: Roles must alternate"):
        encode(using(strict), [TALK[1], TALK[1]])
    with pytest.raises(InputError, match="no chat template"):
        encode(using(None), TALK)


@pytest.mark.parametrize(
    ("template", "off", "on"),
    [
        (SWITCHED, "assistant\n<think>\n\n</think>\n\n", "assistant\n"),
        (ALWAYS_THINKS, "assistant\n<think>\n\n</think>\n\n", "assistant\n<think>\n"),
        (CHANNELS, "assistant<|channel|>final<|message|>", "<|start|>assistant"),
    ],
    ids=["switched", "always", "channels"],
)
def test_thinking_is_off_unless_asked_for(using, template, off, on):
    assert ours(using(template), "Hi", chat=True).endswith(off)
    assert ours(using(template), "Hi", chat=True, thinking=True).endswith(on)


@pytest.mark.parametrize(
    ("template", "generated", "reply"),
    [
        (SWITCHED, "<think>\ncoffee?</think>\n\nTea.", "\n\nTea."),
        (SWITCHED, "<think>\ncoffee, or", ""),
        (SWITCHED, "<think>\ncoffee</think>", ""),
        (SWITCHED, "Tea.", "Tea."),
        (ALWAYS_THINKS, "coffee?</think>Tea.", "Tea."),
        (ALWAYS_THINKS, "coffee, or", ""),
        (CHANNELS, "<|channel|>analysis<|message|>coffee<|end|><|channel|>final<|message|>Tea.", "Tea."),
        (CHANNELS, "<|channel|>analysis<|message|>coffee", ""),
    ],
    ids=range(8),
)
def test_only_the_reply_follows_a_thought(using, template, generated, reply):
    checkpoint = using(template, False)
    tokenizer, prompt = checkpoint.tokenizer, encode(checkpoint, "Hi", chat=True, thinking=True)
    assert tokenizer.decode(reply_of(tokenizer, encode(checkpoint, generated), prompt)) == reply


def test_a_prompt_that_closed_its_thought_leaves_the_whole_reply(using):
    checkpoint = using(ALWAYS_THINKS, False)
    ids = encode(checkpoint, "Tea.")
    assert reply_of(checkpoint.tokenizer, ids, encode(checkpoint, "Hi", chat=True)) == ids


@each_template
def test_a_pair_pools_the_replys_own_tokens(using, name):
    checkpoint = using(name)
    decode = checkpoint.tokenizer.decode

    @settings(derandomize=True, max_examples=25, deadline=None, database=None)
    @given(st.text("ab é\n.(", min_size=1).filter(str.strip))
    def check(reply):
        for side, turns in [
            (reply, [Message("user", NEUTRAL_REQUEST)]),
            ([*TALK, Message("assistant", reply)], TALK),
        ]:
            ids, start, end = encode_pair(checkpoint, side, chat=True)
            assert ids[:start] == encode(checkpoint, turns) and end == len(ids)
            assert decode(ids[start:]) == " " * (name == "inst") + reply.strip()
            whole = theirs(checkpoint, [*turns, Message("assistant", reply.strip())], prompt=False)
            assert whole.removeprefix("<s>").startswith(decode(ids[1:]))

    check()


def test_a_pair_without_chat(using):
    checkpoint = using(None)
    ids = encode(checkpoint, "Hello Hi!")
    assert encode_pair(checkpoint, "Hello Hi!") == (ids, 1, len(ids))
    assert encode_pair(checkpoint, TALK[1:3]) == (ids, len(encode(checkpoint, "Hello")), len(ids))
    with pytest.raises(InputError, match="must end with the assistant's reply"):
        encode_pair(using("chatml"), TALK)


@pytest.mark.parametrize("chat", [False, True])
def test_a_huge_text_is_refused_from_its_start(using, monkeypatch, chat):
    checkpoint, read = using("chatml"), []
    call = type(checkpoint.tokenizer).__call__

    def counting(self, text, **options):
        read.append(len(text))
        return call(self, text, **options)

    monkeypatch.setattr(type(checkpoint.tokenizer), "__call__", counting)
    with pytest.raises(TooLong, match="too long.*context of 256 tokens"):
        encode(checkpoint, "word " * 4_000_000, chat=chat)
    assert 0 < sum(read) < 200_000


@pytest.mark.slow
def test_a_real_template_whose_bos_opens_every_turn():
    checkpoint = open_checkpoint(SMOL)
    for turns in (TALK, TALK[1:]):
        text = theirs(checkpoint, turns)
        assert encode(checkpoint, turns) == encode(checkpoint, text) == checkpoint.tokenizer.encode(text)
        assert with_prefix(checkpoint, text, "Tea. ") == re.sub("(?=Name a city)", "Tea. ", text)
        with pytest.raises(InputError, match="templated already"):
            encode(checkpoint, text, chat=True)


@pytest.mark.slow
def test_a_sweep_over_several_turns_gives_transformers_own_text(tmp_path):
    model, tokenizer = literal.load(SMOL)
    talks = [[message._asdict() for message in turns] for turns in (TALK[1:], TALK[1:2])]
    templated = tokenizer.apply_chat_template(talks[1], tokenize=False, add_generation_prompt=True)

    def own(turns):
        inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        with torch.no_grad():
            ids = model.generate(**inputs, max_new_tokens=12, do_sample=False)
        return tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    def clean(name, **settings):
        shared = {"method": "prompting", "topic": "coffee", "judge": "none", "max_new_tokens": 12}
        run = interv.sweep(model=SMOL, out=tmp_path / name, **shared, **settings)
        return sorted(run.generations.filter(method="clean")["text"])

    expected = sorted(own([TALK[0]._asdict(), *turns]) for turns in talks)
    assert clean("talks", prompts=talks, system=TALK[0].content) == expected and all(expected)
    assert clean("templated", prompts=[templated]) == [own(talks[1])]
