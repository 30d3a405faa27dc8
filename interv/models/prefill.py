"""A prompt whose reply is begun for the model, as tokens."""

from typing import Any

from interv.data.messages import Message, Text, turns
from interv.models import chat as template
from interv.models.checkpoint import Checkpoint, per_checkpoint
from interv.models.tokens import encode_pair, phrase_tokens


def encode_prefilled(checkpoint: Checkpoint, request: Text, opening: str, **settings: Any) -> list[int]:
    """White space around `opening`, such as a list's line break, stays unless the template trims replies."""
    begun = *turns(request), Message("assistant", opening)
    settings["chat"] = True  # a conversation needs the template
    ids, start, _ = encode_pair(checkpoint, begun, **settings)
    if opening == opening.strip() or trims_replies(checkpoint):
        return ids
    # The template's last token is tokenised again, since it may join the white space after it.
    last = checkpoint.tokenizer.decode(ids[start - 1 : start])
    return ids[: start - 1] + phrase_tokens(checkpoint, last + template.marks(checkpoint).gap + opening, "")


@per_checkpoint
def trims_replies(checkpoint: Checkpoint) -> bool:
    reply = Message("assistant", "@reply@\t")
    conversation = [Message("user", "One"), reply, Message("user", "Two")]
    return reply.content not in template.render(checkpoint, conversation, thinking=False)
