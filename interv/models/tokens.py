"""Text to token ids and back."""

import re
from bisect import bisect_left
from typing import Any

from interv.data.messages import NEUTRAL_REQUEST, Choice, Message, Reply, Text
from interv.errors import InputError
from interv.metrics.success import UNSPACED
from interv.models import chat as template
from interv.models.checkpoint import Checkpoint

_ANCHOR = "a"  # some tokenizers treat the start of a text specially, so put a word there
_PIECE = 100_000  # characters; tokenising takes some 200 bytes of memory for each
_SPACES = " \xa0"
# No space is put after or before these. Thai, Chinese and Japanese are written without spaces.
_JOINS_NEXT = re.compile(rf"[\s(\[{{“‘$/\-{UNSPACED}\u3000-\u303f\uff00-\uffef]")
_JOINS_LAST = re.compile(r"[\s)\]}”]|[.,;:!?](?!\w)|['’](?:s|t|d|m|ll|re|ve)\b")


class TooLong(InputError):
    """A text is so far past the model's context that it wasn't tokenised to its end."""


def encode(
    checkpoint: Checkpoint,
    text: Text,
    *,
    bos: bool = False,
    chat: bool = False,
    system: str | None = None,
    thinking: bool = False,
) -> list[int]:
    """A prompt's tokens. A conversation, or a text with `chat` or `system`, goes through the template."""
    if isinstance(text, str) and not (chat or system):
        return _tokens(checkpoint, text, bos, templated=False)
    return _tokens(checkpoint, rendered(checkpoint, text, system, thinking), bos)


def rendered(checkpoint: Checkpoint, text: Text, system: str | None, thinking: bool) -> str:
    """A prompt as the chat template writes it."""
    return template.render(checkpoint, _turns(text, system), thinking)


def encode_pair(
    checkpoint: Checkpoint,
    side: Text,
    *,
    bos: bool = False,
    chat: bool = False,
    system: str | None = None,
    thinking: bool = False,
) -> tuple[list[int], int, int]:
    """One side of a pair, as `ids, start, end`. That span is the reply, or a plain text after position 0."""
    if isinstance(side, str):
        if not (chat or system):
            ids = encode(checkpoint, side, bos=bos)
            return ids, 1, len(ids)
        side = Message("user", NEUTRAL_REQUEST), Message("assistant", side)
    turns, last = side[:-1], side[-1]
    if not turns or last.role != "assistant" or not last.content.strip():
        raise InputError(
            f"The pair's conversation that ends {last.content[-40:]!r} must end with the assistant's reply."
        )
    template.refuse_templated(checkpoint, last.content)
    reply = template.split_bos(checkpoint, last.content)[1].strip()
    conversation = checkpoint.tokenizer.chat_template and not isinstance(side, Reply)
    templated = bool(chat or system or conversation or len(turns) > 1)
    if templated:
        if isinstance(side, Choice):  # a space at the question's end belongs to the answer
            turns = (*turns[:-1], Message(turns[-1].role, turns[-1].content.rstrip(_SPACES)))
        prompt = rendered(checkpoint, turns, system, thinking)
        if not any(end in reply for end in template.THOUGHTS.values()):
            prompt = template.without_thought(prompt)
        reply = template.marks(checkpoint).gap + reply
    else:
        prompt, reply = _as_one_text(turns[0].content, last.content if isinstance(side, Choice) else reply)
    before, ids = (_tokens(checkpoint, text, bos, templated) for text in (prompt, prompt + reply))
    if ids[: len(before)] != before:  # one token spans both, which a generated reply never does
        ids = before + _plain(checkpoint, reply)
    return ids, len(before), len(ids)


def with_prefix(checkpoint: Checkpoint, text: Text, prefix: str) -> Text:
    """The prompt with `prefix` at the start of the user's last turn."""
    if isinstance(text, str):
        start = template.last_turn(checkpoint, text)
        return text[:start] + prefix + text[start:]
    last = max((index for index, message in enumerate(text) if message.role == "user"), default=None)
    return tuple(
        Message(role, str(with_prefix(checkpoint, content, prefix)) if index == last else content)
        for index, (role, content) in enumerate(text)
    )


def reply_of(tokenizer: Any, ids: list[int], prompt: list[int]) -> list[int]:
    """The generated tokens that follow the model's thought: none, if it never finished thinking.

    The thought may have started in the `prompt`.
    """
    text, started = tokenizer.decode(ids), template.open_thought(tokenizer.decode(prompt[-16:]))
    for start, end in template.THOUGHTS.items():
        if end == started or start in text:
            return ids[bisect_left(range(len(ids)), True, key=lambda n: end in tokenizer.decode(ids[:n])) :]
    return ids


def reply_texts(
    tokenizer: Any, stops: list[int], prompts: list[list[int]], rows: list[list[int]]
) -> list[str]:
    """The reply in each row of generated tokens. It needs only a tokenizer, so it runs on NDIF too."""
    # A stop token isn't always marked as special, and it is no part of the text.
    written = [ids[:-1] if ids[-1] in stops else ids for ids in rows]
    return _continuations(
        tokenizer, [reply_of(tokenizer, *each) for each in zip(written, prompts, strict=True)]
    )


def phrase_tokens(checkpoint: Checkpoint, phrase: str, after: str = " ") -> list[int]:
    """The tokens of `phrase` as it appears mid-sentence, straight after the text `after`."""
    before = _plain(checkpoint, _ANCHOR + after.rstrip(" "))
    ids = _plain(checkpoint, _ANCHOR + after + phrase)
    return ids[len(before) :] if ids[: len(before)] == before else _plain(checkpoint, after + phrase)


def decode_continuations(checkpoint: Checkpoint, rows: list[list[int]]) -> list[str]:
    """Each continuation's text, with its leading space and without special tokens."""
    return _continuations(checkpoint.tokenizer, rows)


def _continuations(tokenizer: Any, rows: list[list[int]]) -> list[str]:
    anchor = tokenizer(_ANCHOR, add_special_tokens=False).input_ids
    start, *texts = tokenizer.decode(
        [anchor, *(anchor + ids for ids in rows)],
        skip_special_tokens=True,
        clean_up_tokenization_spaces=False,
    )
    return [text.removeprefix(start) for text in texts]


def _as_one_text(question: str, answer: str) -> tuple[str, str]:
    """The two as a base model reads them. A space between them goes with the answer, as in a token."""
    left, right = question.rstrip(_SPACES), answer.strip(_SPACES)
    has_space = left != question or answer.startswith(tuple(_SPACES))
    touch = _JOINS_NEXT.fullmatch(left[-1:]) or _JOINS_LAST.match(right)
    return left, f" {right}" if has_space or not touch else right


def _turns(text: Text, system: str | None) -> list[Message]:
    turns = [Message("user", text)] if isinstance(text, str) else list(text)
    has_own = any(message.role == "system" for message in turns)
    return [Message("system", system), *turns] if system and not has_own else turns


def _tokens(checkpoint: Checkpoint, text: str, bos: bool, templated: bool = True) -> list[int]:
    """With one BOS if the tokenizer adds it, the text has it or `bos` asks for it."""
    _refuse_huge(checkpoint, text)
    tokenizer, start = checkpoint.tokenizer, _bos_token(checkpoint)
    adds_bos = tokenizer(_ANCHOR).input_ids[0] == start
    ids = tokenizer(text, add_special_tokens=not templated).input_ids
    if adds_bos and not templated and ids[:2] == [start, start]:
        return ids[1:]
    if not (bos or adds_bos) or ids[:1] == [start]:
        return ids
    if start is None:
        raise InputError(f"{checkpoint.id} has no BOS token. Drop --bos.")
    return [start, *ids]


def _refuse_huge(checkpoint: Checkpoint, text: str) -> None:
    count = 0
    for end in range(_PIECE, len(text), _PIECE):
        count += len(_plain(checkpoint, text[end - _PIECE : end])) - 8  # a cut may add a few tokens
        if count > checkpoint.context:
            raise TooLong(
                f"The text that starts {text[:40]!r} is too long: its {len(text):,} characters don't fit the "
                f"model's context of {checkpoint.context:,} tokens. Shorten it."
            )


def _plain(checkpoint: Checkpoint, text: str) -> list[int]:
    return checkpoint.tokenizer(text, add_special_tokens=False).input_ids


def _bos_token(checkpoint: Checkpoint) -> int | None:
    token = checkpoint.tokenizer.bos_token_id
    return getattr(checkpoint.text_config, "bos_token_id", None) if token is None else token
