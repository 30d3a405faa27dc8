"""A text or a conversation as tokens, each with its own characters and the turn that it belongs to."""

import re
from bisect import bisect_right
from typing import NamedTuple

from interv.data.messages import NEUTRAL_REQUEST, Message, Text
from interv.errors import InputError
from interv.models.chat import marks, refuse_templated
from interv.models.prefill import trims_replies
from interv.models.tokens import encode, rendered
from interv.tasks.encoder import Encoder

_GAP = "@turn-{}@"


class Transcript(NamedTuple):
    ids: list[int]
    tokens: list[str]  # together they spell the text. Of a character's several tokens, the first has it.
    turns: list[int | None]  # None for what the template or the tokenizer added
    roles: list[str | None]  # of each turn


def transcript(encoder: Encoder, text: Text) -> Transcript:
    """Under --chat a plain text is read as a reply, as the texts of pairs are."""
    checkpoint, settings = encoder.checkpoint, encoder.settings
    if isinstance(text, str) and not settings["chat"]:
        return _tokenised(
            encoder, ["", ""], [text], [None], encode(checkpoint, "a", bos=settings["bos"]), "a"
        )
    turns = (Message("assistant", text),) if isinstance(text, str) else text
    for turn in turns:
        refuse_templated(checkpoint, turn.content)
    gaps = [Message(turn.role, _GAP.format(number)) for number, turn in enumerate(turns)]
    asked, reply = (gaps[:-1], gaps[-1].content) if gaps[-1].role == "assistant" else (gaps, "")
    opening = tuple(asked or [Message("user", NEUTRAL_REQUEST)])
    before = rendered(checkpoint, opening, settings["system"], thinking=False)
    whole = before + marks(checkpoint).gap + reply if reply else before
    if re.findall(_GAP.format(r"(\d+)"), whole) != list(map(str, range(len(turns)))):
        raise InputError(
            f"The chat template of {checkpoint.id} doesn't write each of these turns once. Give the "
            "conversation as the model would meet it, or as one plain text with --no-chat."
        )
    contents = [turn.content.strip() if trims_replies(checkpoint) else turn.content for turn in turns]
    sample = encode(checkpoint, opening, bos=settings["bos"], system=settings["system"])
    around = re.split(_GAP.format(r"\d+"), whole)
    return _tokenised(encoder, around, contents, [turn.role for turn in turns], sample, before)


def _tokenised(
    encoder: Encoder,
    around: list[str],
    contents: list[str],
    roles: list[str | None],
    sample_ids: list[int],
    sample: str,
) -> Transcript:
    """`around` stands before, between and after the turns. The sample shows whether a BOS is added."""
    tokenizer, text, starts, ends = encoder.checkpoint.tokenizer, around[0], [], []
    for content, after in zip(contents, around[1:], strict=True):
        starts.append(len(text))
        ends.append(len(text) + len(content))
        text += content + after
    found = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    has_bos = sample_ids[0] != tokenizer(sample, add_special_tokens=False).input_ids[0]
    bos = sample_ids[:1] if has_bos and found.input_ids[:1] != sample_ids[:1] else []

    tokens, spelled = [tokenizer.decode(token) for token in bos], 0
    turns: list[int | None] = [None for _ in bos]
    for start, end in found.offset_mapping:
        turn = bisect_right(starts, end - 1) - 1
        turns.append(turn if turn >= 0 and min(start, end - 1) < ends[turn] else None)
        tokens.append(text[spelled:end])
        spelled = max(spelled, end)
    return Transcript(bos + found.input_ids, tokens, turns, roles)
