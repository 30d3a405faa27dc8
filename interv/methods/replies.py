"""The positive replies that a prompt is distilled from, as tokens, without the instruction or with it."""

from interv.data.messages import NEUTRAL_REQUEST, Choice, Message, Text
from interv.errors import NotApplicable
from interv.methods.site import Site
from interv.models.chat import marks
from interv.models.gradients import Tokens
from interv.models.tokens import encode_pair, with_prefix
from interv.topics import Topic

DOSES = (0.8, 1.0, 1.2, 1.5)  # 1 is the fitted size. Replies start to loop beyond these.
# A reply that the token limit cut can be this many tokens shorter, once it is trimmed and tokenised again.
TRIMMED = 3


def split_replies(site: Site, topic: Topic) -> tuple[list[Text], list[Text]]:
    """The positives to hold out, and those to fit on, each in a seeded order."""
    positives, _ = site.examples(topic)
    if len(positives) < 2:
        raise NotApplicable(f"{topic.name} has too few positives to hold one out")
    held_out, training = ([positives[i] for i in part.positive] for part in site.readings.split(topic))
    return held_out, training


def plain(site: Site, topic: Topic, text: Text) -> Tokens:
    """A finished reply to an instruction ends with its stop token, since when to stop is part of obeying."""
    ids, start, end = encode_pair(site.checkpoint, text, **site.readings.encoding)
    stops = site.checkpoint.stop_tokens
    answers = site.spec.chat and topic.wordings and not isinstance(text, str | Choice)
    if answers and stops and end - start < site.spec.max_new_tokens - TRIMMED:
        # Of several stop tokens, the template shows which one ends a turn.
        ids = [*ids, next((token for token in reversed(ids[1:start]) if token in stops), stops[0])]
    return Tokens(ids, start)


def instructed(site: Site, text: Text, reply: Tokens, words: str) -> Tokens:
    """The same reply's tokens, after `words` in the user's turn and, if there can be one, a system turn."""
    if isinstance(text, str):
        text = Message("user", NEUTRAL_REQUEST), Message("assistant", text)
    encoding = dict(site.readings.encoding)
    if marks(site.checkpoint).system:
        encoding["system"] = words
    asked = with_prefix(site.checkpoint, text, f"{words}\n\n")
    ids, start, _ = encode_pair(site.checkpoint, asked, **encoding)
    return Tokens(ids[:start] + reply.ids[reply.start :], start)
