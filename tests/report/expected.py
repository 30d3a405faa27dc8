"""What a page must show under a choice of its menus, worked out from the run's tables alone."""

from functools import cache

import polars as pl

from interv.analysis.choices import steerability
from interv.analysis.coherent_success import WHY

ENTRY = ["goal", "series", "site"]
# Each chart's table, and the columns along its axes. A heat map has none.
CHARTS = {
    "topics": ("topics", None, None),
    "similarity": ("similarity", None, None),
    "doses": ("curves", None, "coherent_success"),
    "tradeoff": ("curves", "success", "coherence"),
    "first_word": ("curves", "success", "first_word"),
    "kl": ("curves", "kl", "coherent_success"),
    "accuracy": ("curves", "success", "accuracy"),
    **{y: ("curves", "edit_distance", y) for y in ("success", "coherence", "token_prob", "perplexity")},
    **{f"layers_{y}": ("layers", "layer", y) for y in ("success", "coherence", "edit_distance")},
    **{name: ("choices", "value", "probability") for name in ("choices", "choices_1", "choices_2")},
    "reconstruction": ("reconstruction", "layer", "error"),
    "reconstruction_coherence": ("reconstruction", "layer", "coherence_change"),
    "suppression": ("suppression", "edit_distance", "removed"),
    "suppression_doses": ("suppression", None, "coherent_success"),
    "suppression_coherence": ("suppression", "coherence_change", "removed"),
    "suppression_kl": ("suppression", "kl", "coherent_success"),
    "suppression_accuracy": ("suppression", "removed", "accuracy"),
    "layers": ("leaderboard", "layer", "coherent_success"),
    "spans": ("leaderboard", None, "coherent_success"),
    "detection": ("detection", "auc", "coherent_success"),
    "rounds": ("rounds", "round", "coherent_success"),
    "rounds_coherence": ("rounds", "round", "coherence"),
}
# The figures under each heading, in whichever table it stands.
HEADINGS = {
    "Coherent success (95% interval)": ["coherent_success", "low", "high"],
    "Coherent success": ["coherent_success"],
    "Raw success (95% interval)": ["success", "low", "high"],
    "Raw suppression (95% interval)": ["removed", "low", "high"],
    "Probability (95% interval)": ["probability", "low", "high"],
    "Slope (95% interval)": ["steerability", "low", "high"],
    "AUC as a detector (95% interval)": ["auc", "auc_low", "auc_high"],
    "Texts that count": ["counted", "texts"],
    "Texts": ["texts"],
    "Raw success": ["raw_success"],
    "Raw suppression": ["raw_success"],
    "Coherence of successes": ["success_coherence"],
    "Paper's measure": ["paper_success"],
    "Flipped to the matching answer": ["flipped_to"],
    "Flipped away from the matching answer": ["flipped_away"],
    "Successes that open with the topic": ["first_word"],
    "Mean score": ["score"],
    "KL": ["kl"],
    "Accuracy": ["accuracy"],
    "Coherence": ["coherence"],
    "Anti-steerable": ["anti_steerable"],
    "Held-out examples": ["auc_examples"],
    "With no edit": ["clean_coherent_success"],
    "Gate opened": ["opened"],
    "Error": ["error"],
    "Change from clean": ["coherence_change"],
    "Perplexity": ["perplexity"],
    "Floor": ["floor"],
    "Reply": ["reply"],
    "Points over prompting (95% interval)": ["over_prompt", "over_prompt_low", "over_prompt_high"],
    "Score (95% interval)": ["score", "low", "high"],
    "Change from clean (95% interval)": ["change", "change_low", "change_high"],
}
SAME_AS = {
    "Coherent suppression": "Coherent success",
    "Success within the KL budget": "Coherent success",
    "Suppression within the KL budget": "Coherent success",
    "Items": "Texts",
}
ANSWERS = {"choices": None, "choices_1": "(A)", "choices_2": "(B)"}
_ONE_LAYER = pl.col("layer") == pl.col("last_layer")


@cache
def _clean(run):
    """For promotion, the clean texts of its topics. For suppression, those of its own that have the topic."""
    rows = run.results.rows
    goals = rows.drop_nulls("goal").select("goal", "topic", "inviting").unique()
    clean = goals.join(rows.filter(kind="clean").drop("goal"), on=["topic", "inviting"])
    promoted = pl.col("goal") == "promote"
    clean = clean.filter(promoted | pl.col("success"))
    return clean.with_columns(pl.col("coherent_success", "achieved") & promoted)


def _ranked(run):
    """The leaderboard for all topics and for each, with the clean model's rows and the flips."""
    table = pl.concat([run.tables["leaderboard"], run.tables["topics"]], how="diagonal_relaxed")
    suppressing = pl.col("goal") == "suppress"
    clean = (
        _clean(run)
        .group_by(*ENTRY, "role", *topic)
        .agg(
            pl.col("score", "accuracy").mean(),
            success=pl.col("coherent_success").mean(),
            raw_success=pl.col("achieved").mean(),
            counted=pl.when(suppressing.first()).then(0),
            texts=pl.when(suppressing.first()).then(pl.len()),
            headline=True,
        )
        for topic in ([], ["topic"])
    )
    before = run.generations.filter(method="clean").select("topic", "prompt_id", before="success")
    change = pl.col("success").cast(int) - pl.col("before")
    flips = (
        run.counted.join(before, on=["topic", "prompt_id"])
        .group_by(*ENTRY, *topic)
        .agg(flipped_to=(change > 0).sum(), flipped_away=(change < 0).sum())
        for topic in ([], ["topic"])
    )
    table = table.join(
        pl.concat(flips, how="diagonal"), on=[*ENTRY, "topic"], nulls_equal=True, maintain_order="left"
    )
    table = table.with_columns(first_word=pl.when(~suppressing).then("first_word"))
    return pl.concat([table, *clean], how="diagonal_relaxed")


@cache
def tables(run):
    """The run's tables, where `success` is always the raw rate, and `best` marks the rows shown first."""
    found = dict(run.tables)
    if "leaderboard" in found:
        found["leaderboard"] = _ranked(run)
        found["topics"] = found["leaderboard"].drop_nulls("topic").filter(goal="promote")
    if "rounds" in found:
        found["rounds"] = found["rounds"].with_columns(
            pl.col("goal").fill_null("promote"), reply=pl.col("round") + 1
        )
    if "steerability" in found:
        topics = run.results.rows.partition_by("topic")
        each = [steerability(rows).with_columns(topic=pl.lit(rows["topic"][0])) for rows in topics]
        found["steerability"] = pl.concat([found["steerability"], *each], how="diagonal")
    for name in found.keys() & {"leaderboard", "topics", "detection", "gates", "together", "rounds"}:
        renamed = {"success": "coherent_success", "clean_success": "clean_coherent_success"}
        found[name] = found[name].rename(renamed, strict=False)
    for name in found.keys() & {"curves", "suppression", "detection", "choices"}:
        best = run.results.best_layers.with_columns(best=True)
        table = found[name].join(best, on=ENTRY, how="left", nulls_equal=True)
        found[name] = table.with_columns(pl.col("best").fill_null(pl.col("site").is_null()))
    for name, table in found.items():
        found[name] = table.rename({"headline": "best", "n": "texts", "items": "texts"}, strict=False)
    if "similarity" in found:
        schedule = dict(run.summary.select("series", "schedule").rows())
        ours, theirs = (pl.col(name).replace_strict(schedule) for name in ("series", "other"))
        found["similarity"] = found["similarity"].with_columns(
            schedule=pl.when(ours == theirs).then(ours).otherwise(pl.lit("mixed")),
            best=pl.col("site") == run.results.best_layers["site"].drop_nulls()[0],
        )
    return found


def selected(table, topic=None, layer=None, schedule=None):
    if "topic" in table and (topic or table["topic"].has_nulls()):
        table = table.filter(pl.col("topic").eq_missing(topic))
    if layer:
        table = table.filter(pl.col("site").fill_null(layer) == layer)
    elif "best" in table:
        table = table.filter("best")
    if schedule and "schedule" in table:
        baseline = pl.col("role") == "baseline" if "role" in table else False
        table = table.filter((pl.col("schedule") == schedule) | baseline)
    return table


def chart(name, every, menus):
    """The rows that a chart must draw, and the columns along its axes."""
    plain = name if name in CHARTS else name.removeprefix("suppression_")
    source, x, y = CHARTS[plain]
    table = every[source]
    if source in ("leaderboard", "detection", "rounds"):
        table = table.filter(goal="promote" if plain == name else "suppress")
    if plain == "layers":
        table = table.drop("best").filter(_ONE_LAYER).filter(pl.col("layer").n_unique().over("series") > 1)
    if plain == "spans":
        table = table.drop("best").drop_nulls("layer").filter((~_ONE_LAYER).any().over("series"))
    if source == "choices":
        table = table.drop_nulls("goal").filter(pl.col("answer").eq_missing(ANSWERS[name]))
        table = table.with_columns(pl.col("value").fill_null(0))
    if x == "kl" and "choices" in every:  # the budget is drawn, so the rate isn't held to it
        y = "success" if source == "curves" else "removed"
    if "edit_distance" in (x, y):
        table = table.drop_nulls("layer").filter(schedule="always")
    drawn = [axis for axis in (x, y) if axis]
    return selected(table, **menus).drop_nulls(drawn), x, y


def clean_level(run, name, measure, topic):
    """Where a chart's dotted line for the clean model must stand."""
    texts = _clean(run).filter(goal="suppress" if name.startswith("suppression") else "promote")
    if topic:
        texts = texts.filter(topic=topic)
    if ANSWERS.get(name):
        texts = texts.filter(pl.col("target").str.contains(ANSWERS[name], literal=True))
    return texts["score" if measure == "probability" else measure].mean()


def table(name, every, menus):
    """The rows that a table must have. One that would hold the clean model alone is left empty."""
    source, _, place = name.partition("_")
    if name == "together":
        return selected(every[name].rename({"topic": "part"}), **menus).rename({"part": "topic"})
    found = every["leaderboard" if name == "chosen" else source]
    is_clean = pl.col("series") == "clean"
    if name == "harness":  # the clean model's score stands beside every topic's
        found = found.filter(is_clean | (pl.col("topic") == menus.get("topic", pl.col("topic"))))
        found = selected(found.rename({"topic": "edited"}), **menus).rename({"edited": "topic"})
        return found.filter((~is_clean).any())
    if source == "rounds":
        found = found.filter(goal=place)
    if source == "leaderboard":
        goal, schedule = (
            found.filter(~is_clean).select("goal", "schedule").unique(maintain_order=True).row(int(place))
        )
        found = found.filter(is_clean | (pl.col("schedule") == schedule), goal=goal)
    if name == "chosen":
        topics_only = found["about"].drop_nulls()[0] == "topic"
        found = found.filter(~(is_clean & topics_only & pl.col("accuracy").is_null()))
    found = selected(found, **menus)
    return found.filter((~is_clean).any())


def texts(run, row):
    """The labelled rows behind a point or a table's row."""
    return _texts(run, *(row.get(key) for key in (*ENTRY, "dose", "topic", "answer", "gate_open", "round")))


@cache
def _texts(run, goal, series, site, dose, topic, answer, gate_open, number):
    results = run.results
    if number is not None:
        rows = run.tables["conversations"].filter(pl.col("goal").fill_null("promote") == goal, round=number)
        rows = rows.drop_nulls("counts").rename({"counts": "coherent_success"})
        rows = rows.with_columns(achieved=pl.col("success") == (goal == "promote"))
    elif series == "clean":
        rows = _clean(run).filter(goal=goal or "promote")
    elif goal is None:
        rows = results.rows.filter(kind="no edit", inviting=False)
    elif dose:
        rows = results.rows.filter(goal=goal, dose=dose).drop_nulls("achieved")
    else:
        rows = results.ranking.chosen.filter(goal=goal)
    if answer:
        rows = rows.filter(pl.col("target").str.strip_chars() == answer)
    parts = {"site": site, "topic": topic, "gate_open": gate_open}
    return rows.filter(
        series=series, **{key: value for key, value in parts.items() if value is not None}
    ).to_dicts()


@cache
def _replies(run):
    """Each conversation's labelled replies, in order. A run of one reply has conversations of one."""
    found = {}
    for rows in run.results.by_round[0] or [run.results.rows]:
        for reply in rows.with_columns(why=WHY).to_dicts():
            whose = "clean" if reply["series"] == "clean" else reply["condition"]
            found.setdefault((whose, reply["topic"], reply["prompt_id"]), []).append(reply)
    return found


def _words(reply):
    if reply["target"]:
        return f"The matching answer, {reply['target'].strip()}, has probability {reply['score']:.3f}."
    return reply["text"].strip()


def written(run, text, whole):
    """What the panel shows of a text, or of its `whole` conversation: the edited replies beside the clean."""
    is_clean, talk = text["series"] == "clean", (text["topic"], text["prompt_id"])
    clean = _replies(run)["clean", *talk][: None if whole else 1]
    own = clean if is_clean else _replies(run)[text["condition"], *talk][: len(clean)]
    shown = own if is_clean else [reply for pair in zip(clean, own, strict=True) for reply in pair]
    judged = [reply for reply in own if reply["coherent_success"] is not None]
    if is_clean and text["goal"] == "suppress":
        judged = []
    return {
        "prompts": [reply["follow_up"] or reply["prompt"] for reply in own],
        "texts": [_words(reply) for reply in shown],
        "verdicts": ["✓ counts" if reply["coherent_success"] else f"✗ {reply['why']}" for reply in judged],
    }
