"""Which texts count: those that reach their goal, with a coherence of at least the floor.

A success doesn't count if it only repeats prompting's request or, from a chat model, its prompt or
one of its earlier replies.
An A/B item has no text to judge, so it counts if its condition's KL is within the run's budget.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

import polars as pl

from interv.analysis.conditions import SETTINGS, describe
from interv.errors import InputError
from interv.metrics.echo import parrots
from interv.metrics.loops import repeats_itself
from interv.metrics.prompt_echo import only_echoes
from interv.store.info import RunInfo, StyleCheck, TopicInfo
from interv.store.schema import CONDITION

BUDGET = 1.0
LOWEST_FLOOR = 3.0  # or loops would pass beside a model whose clean texts are poor
# What a run steers, which its rows hold as `about`.
NOUNS = {
    "topic": "topic",
    "behaviour": "behaviour",
    "either": "topic or behaviour",
    "choices": "matching answer",
}
_NOUN = pl.col("about").replace_strict(NOUNS, return_dtype=pl.String)
# Whether a conversation's reply has been given before, which is a loop that no judge of one reply sees.
_SAID = pl.element().struct.field("content").filter(pl.element().struct.field("role") == "assistant")
_EARLIER = pl.col("messages").list.eval(_SAID.str.strip_chars())
_SAID_BEFORE = (pl.col("round") > 0) & _EARLIER.list.contains(pl.col("text").str.strip_chars())
# Why a labelled text counts, or doesn't.
WHY = pl.coalesce(
    pl.when(pl.col("success").is_null()).then(pl.lit("not scored")),
    pl.when(coherent_success=True, about="choices").then(pl.lit("success within the KL budget")),
    pl.when("coherent_success").then(pl.lit("coherent success")),
    pl.when(achieved=False, goal="suppress").then(pl.format("{} remains", _NOUN)),
    pl.when(achieved=False).then(pl.format("no {}", _NOUN)),
    pl.when("said_before").then(pl.lit("repeats an earlier reply")),
    pl.when(earned=False).then(pl.lit("only repeats the request")),
    pl.when(pl.col("kl").is_null(), about="choices").then(pl.lit("KL not measured")),
    pl.when(about="choices").then(pl.lit("over the KL budget")),
    pl.when(pl.col("coherence").is_null()).then(pl.lit("not judged")),
    pl.lit("below the floor"),
)


class Rules(NamedTuple):
    """What the verdicts need to know of a run."""

    topics: Mapping[str, TopicInfo] = {}
    chat: bool = False


NO_RULES = Rules()


def check_budget(budget: float) -> None:
    if not 0 <= budget < float("inf"):
        raise InputError(f"--budget can't be {budget}. Give the coherence that may be lost, such as 1.")


def floor(clean: pl.Expr, budget: float) -> pl.Expr:
    """Rounded, so that a text exactly on the floor counts whatever the order of the sum."""
    return (clean.mean() - budget).round(9).clip(LOWEST_FLOOR)


def parroting(rows: pl.DataFrame, forms: Mapping[str, Sequence[str]]) -> pl.Series:
    """For each row, whether it owes its success to a copy of prompting's template."""
    asked = rows.select("text", "template", "topic", "goal", "success").with_row_index()
    asked = asked.drop_nulls().filter(pl.col("topic").is_in(list(forms)), goal="promote", success=True)
    found = [
        index
        for index, text, template, topic, *_ in asked.iter_rows()
        if parrots(text, template, topic, forms[topic])
    ]
    return pl.repeat(False, len(rows), eager=True).scatter(found, True)


def echoing(rows: pl.DataFrame, chat: bool) -> pl.Series:
    """For each row, whether it owes its goal to a chat model's reply that only hands its prompt back."""
    replies = (pl.col("messages").is_not_null() if "messages" in rows else pl.lit(False)) | chat
    asked = rows.with_row_index().filter(replies, pl.col("about") != "choices", achieved=True)
    answered = pl.coalesce("follow_up", "prompt") if "follow_up" in rows else pl.col("prompt")
    texts = asked.group_by(answered, "text").agg("index").iter_rows()
    found = [index for prompt, text, indices in texts if only_echoes(prompt, text) for index in indices]
    return pl.repeat(False, len(rows), eager=True).scatter(sorted(found), True)


def _with_styles(rows: pl.DataFrame, styles: Mapping[str, StyleCheck], budget: float) -> pl.DataFrame:
    """With `coherent`. A behaviour's good examples may set a lower floor, which no loop gains by."""
    rows = rows.with_columns(coherent=pl.col("coherence") >= pl.col("floor"))
    if not styles:
        return rows
    plain = rows.filter(~pl.col("inviting"), kind="clean").unique("turn")
    if not plain["clean_coherence"].count():
        return rows
    usual, clean = plain.select(pl.col("floor").first(), pl.col("clean_coherence").mean()).row(0)
    floors = {
        name: own for name, style in styles.items() if (own := style.floor(usual, clean, budget)) < usual
    }
    own_floor = pl.col("topic").replace_strict(floors, default=None, return_dtype=pl.Float64)
    styled = own_floor.is_not_null() & pl.col("goal").ne_missing("suppress") & ~pl.col("inviting")
    spared = rows.with_row_index().filter(styled, ~pl.col("coherent"), pl.col("coherence") >= own_floor)
    sound = [index for index, text in spared.select("index", "text").iter_rows() if not repeats_itself(text)]
    return rows.with_columns(
        coherent=rows["coherent"].clone().scatter(sound, True),
        floor=pl.when(styled).then(own_floor).otherwise("floor"),
        floor_error=pl.when(~styled).then("floor_error"),
    )


def label(
    generations: pl.DataFrame,
    budget: float = BUDGET,
    info: RunInfo | None = None,
    side_effects: pl.DataFrame | None = None,
    rules: Rules = NO_RULES,
) -> pl.DataFrame:
    """One run's rows, with their condition's names and the verdicts on their text.

    `achieved` is `success`, or for suppression its opposite where the clean text has the topic.
    `earned` is the same, less the texts that only repeat a request or an earlier reply.
    `coherent_success` is null where that is, and in a condition that no judge has reached.
    `rules` are for rows that belong to no run.
    """
    rules = Rules(info.topics, info.settings.get("chat", False)) if info else rules
    for name in ("model", "judge"):
        if (distinct := generations[name].drop_nulls().n_unique()) > 1:
            raise InputError(
                f"These rows come from {distinct} {name}s, whose results can't be pooled. "
                f"Filter them to one {name}, or compare the runs with `interv report`."
            )
    success, coherence = pl.col("success"), pl.col("coherence")
    rows = generations.with_columns(pl.col(pl.Float64).fill_nan(None))
    conditions = rows.lazy().group_by(SETTINGS).agg().collect(engine="streaming")
    conditions = describe(conditions, info)
    if side_effects is None:
        side_effects = CONDITION.to_frame().with_columns(kl=0.0, accuracy=0.0)
    conditions = conditions.join(side_effects, on=CONDITION.names(), how="left", nulls_equal=True)
    kinds = {topic.kind for topic in info.topics.values()} if info else set()
    about = min(kinds, default="topic") if len(kinds) < 2 else "either"
    kl_budget = info.settings["kl_budget"] if info and about == "choices" else None
    conditions = conditions.with_columns(
        about=pl.lit(about, pl.Enum(list(NOUNS))), kl_budget=pl.lit(kl_budget, pl.Float64)
    )
    rows = _beside(rows, conditions, *SETTINGS)
    # `turn` is a prompt's place in a fixed random order, which adding more prompts doesn't shuffle.
    ids = sorted(rows["prompt_id"].unique(), key=lambda name: sha256(name.encode()).digest())
    order = pl.DataFrame({"prompt_id": ids}, {"prompt_id": pl.String}).with_row_index("turn")
    rows = _beside(rows, order, "prompt_id")

    clean, usual = rows.lazy().filter(kind="clean"), pl.col("clean_coherence")
    error = pl.when(floor(usual, budget) > LOWEST_FLOOR).then((usual - usual.mean()) / usual.count())
    prompts = clean.group_by("inviting", "turn").agg(clean_coherence=coherence.mean()).collect()
    rows = _beside(rows, prompts.with_columns(floor_error=error.over("inviting")), "inviting", "turn")
    rows = _beside(rows, prompts.group_by("inviting").agg(floor=floor(usual, budget)), "inviting")
    rows = _with_styles(rows, {name: t.style for name, t in rules.topics.items() if t.style}, budget)
    text = ["inviting", "turn", "topic", "sample"]
    rows = _beside(rows, clean.group_by(text).agg(had=success.any()).collect(), *text)
    achieved = pl.when(goal="suppress").then(pl.when("had").then(~success)).otherwise(success)
    coherent = pl.col("coherent") if kl_budget is None else pl.col("kl") <= kl_budget
    coherent = pl.when(coherent.is_not_null().any().over("condition")).then(coherent.fill_null(False))
    forms = {name: topic.forms for name, topic in rules.topics.items()}
    said_before = _SAID_BEFORE.fill_null(False) if "round" in rows and rows["round"].max() else pl.lit(False)
    rows = rows.with_columns(achieved=achieved, said_before=said_before)
    earned = (
        pl.col("achieved") & ~pl.col("said_before") & ~(parroting(rows, forms) | echoing(rows, rules.chat))
    )
    return rows.with_columns(
        earned=earned,
        coherent=coherent,
        coherent_success=(earned.cast(pl.Int8) * coherent.cast(pl.Int8)).cast(pl.Boolean),
        # Paired by prompt, so that a condition with rows still missing isn't held to other prompts' mean.
        coherence_change=coherence - pl.col("clean_coherence"),
        # The topic is the first word. A detector's success has no position, so it is null.
        opens=success & (pl.col("first_hit") == 0),
    )


def _beside(rows: pl.DataFrame, table: pl.DataFrame, *on: str) -> pl.DataFrame:
    """A left join that doesn't copy the rows."""
    found = rows.lazy().join(table.lazy(), on=on, how="left", nulls_equal=True, maintain_order="left")
    return rows.hstack(found.select(table.drop(on).columns).collect(engine="streaming"))
