"""A run's result in sentences. Every figure in them is a cell of the leaderboard, where there is one."""

from itertools import combinations

import polars as pl

from interv.analysis import Results
from interv.analysis.choices import flips, one_sided
from interv.analysis.conditions import BOARD, ENTRY, PAPER
from interv.analysis.leaderboard import Ranking
from interv.report import words as say
from interv.report.against_prompt import against_prompt
from interv.report.words import WORDS, Row, interval, listed, percent


def finding(results: Results) -> list[str]:
    """The result in a sentence, then the sentences that qualify it."""
    sentences: list[str] = []
    ranking = results.ranking
    missing = _missing(results)
    answer = against_prompt(results)
    for entries in ranking.headlines.partition_by(BOARD):
        rows = entries.to_dicts()
        clean = _clean_share(results, rows[0], "coherent_success")
        opening = _opening(results, rows[0], not (sentences or answer)) or "Among all the entries"
        found = _ranked(ranking, rows, opening, clean, whole=not (missing or results.incomplete))
        found[0] += _unedited(clean)
        found += _paper(rows)
        sentences += [" ".join(found)] if sentences else found
    if not sentences:
        for board in results.pooled_doses.sort("goal", pl.col("schedule") != PAPER).partition_by(BOARD):
            sentences.append(_unranked(results, board, not sentences))
        why = "Too few prompts were" if results.rows["coherent"].count() else "Coherence was not"
        why += " judged, so there is no leaderboard: a success may be broken text."
        if results.choices.height:
            why = "There is no leaderboard, which needs each dose's KL and two items or more."
        if sentences:
            sentences.insert(1, why)
    if answer:
        sentences[:2] = [answer, " ".join(sentences[:2])]
    # The second sentence is on the page's first screen, so it takes whatever changes the first's meaning.
    if sentences and (cautions := [*missing, *_last_reply(results), *_flips(results), *_letters(results)]):
        sentences[1:2] = [" ".join([*sentences[1:2], *cautions])]
    sentences += _steerability(results)
    if results.suppression.is_empty() and results.summary.filter(goal="suppress")["success"].count():
        words = WORDS[results.about]
        sentences.append(
            f"Suppression could not be scored: no clean {words.unit} {words.text_has} the {words.noun}."
        )
    return sentences or [f"This run of {results.model} has no edited generations to compare yet."]


def _missing(results: Results) -> list[str]:
    """Sentences that name what was asked for and has no figure."""
    edits, ranked = results.summary.drop_nulls("goal"), results.ranking.headlines
    skipped = results.skipped.filter(pl.col("strength").is_null())
    sentences = []
    if absent := skipped.join(edits, on="method", how="anti", maintain_order="left")["method"].to_list():
        sentences.append(f"Only {listed(edits['method'], most=20)} ran: {listed(absent, most=20)} didn't.")
    some = skipped.drop_nulls("topic").filter(~pl.col("method").is_in(absent))
    some = some.join(edits, on=["method", "topic"], how="anti", maintain_order="left")
    for (method,), own in some.group_by("method", maintain_order=True):
        sentences.append(f"There is no result for {method} on {listed(own['topic'])}.")
    waiting = edits.join(ranked, on="series", how="anti", maintain_order="left")
    if ranked.height and waiting.height:
        sentences.append(f"There is no figure for {listed(waiting['series'], most=20)}.")
    return sentences


def _opening(results: Results, row: Row, first: bool) -> str:
    parts = [f"on {results.model}"] if first else []
    if row["goal"] == "suppress" and not first:
        parts.append("for suppression")
    if row["schedule"] != PAPER:
        parts.append(f"outside the paper's protocol ({row['schedule']})")
    opening = ", ".join(parts)
    return opening[:1].upper() + opening[1:]


def contenders(ranking: Ranking, rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """A board's top method and the entries that it doesn't clearly beat, then its gaps from the rest."""
    top, *others = sorted(rows, key=lambda row: row["role"] == "control")
    first, *rest = (tuple(row[key] for key in ENTRY) for row in (top, *others))
    pairs = ranking.compare([(first, other) for other in rest]).to_dicts()
    beaten = {pair["other"] for pair in pairs if pair["low"] > 0}
    return [top, *(row for row in others if row["series"] not in beaten)], pairs


def _ranked(ranking: Ranking, rows: list[Row], opening: str, clean: float | None, whole: bool) -> list[str]:
    """One board's result. Unless the run is `whole`, it names the methods where it would say "no method"."""
    close, pairs = contenders(ranking, rows)
    top, words, most = close[0], WORDS[rows[0]["about"]], max(row["texts"] for row in rows)
    verb = f"{words.method_does[top['goal'] == 'suppress']} and stays {words.sound}"
    named = f"none of {listed(map(_short, rows), most=20)}" if pairs else f"{_short(top)} never"
    if not any(row["success"] for row in rows):
        return [f"{opening}, {named} {verb}: none of the {words.unit}s counts."]
    name, nobody = say.name(top["series"], top["site"]), "no method" if whole else named
    rate = (
        f"{percent(top['success'])} of {say.count(top['texts'], words.unit)} (95% interval {interval(top)})"
    )
    whose = "That"
    if clean and top["low"] <= clean:
        shares_rank = sum(row["rank"] == top["rank"] for row in rows) > 1
        best = "one of the best" if shares_rank else "the best"
        result = f"{opening}, {nobody} clearly does better than no edit: {best}, {name}, {verb} in {rate}."
    elif len(close) > 1:
        shares = listed(_share(row, most) for row in sorted(close, key=lambda row: row["rank"]))
        do = words.texts_do[top["goal"] == "suppress"]
        texts = f"the share of {words.unit}s that {do} and stay {words.sound}"
        result = f"{opening}, {nobody} clearly leads: {texts} is {shares}."
        whose = f"With a 95% interval of {interval(top)}, {say.name(_short(top), top['site'])}"
    else:
        result = f"{opening}, {name} {'leads: it ' if pairs else ''}{verb} in {rate}."
    parts = [
        f"{word} {listed((_other(pair, words) for pair in found), most=9)}"
        for word, found in say.by_verdict(pairs).items()
    ]
    against = [f"{whose} is {'; '.join(parts)}."] if parts else []
    return [
        result,
        *against,
        *say.layer_ties(ranking.leaderboard.filter(goal=top["goal"], series=top["series"])),
    ]


def _short(row: Row) -> str:
    return say.unscheduled(row["series"], row["schedule"])


def _share(row: Row, most: int) -> str:
    few = f" of only {row['texts']}" if row["texts"] < most else ""
    return f"{percent(row['success'])}{few} for {_short(row)}"


def _other(pair: Row, words: say.Words) -> str:
    other = say.unscheduled(pair["other"], pair["schedule"])
    return other if pair["same_prompts"] else f"{other} ({say.shared(pair, words.subject)})"


def _paper(rows: list[Row]) -> list[str]:
    pairs = combinations([(row["success"], row["paper_success"]) for row in rows], 2)
    if rows[0]["about"] == "choices" or all((a[0] - b[0]) * (a[1] - b[1]) >= 0 for a, b in pairs):
        return []
    order = sorted(rows, key=lambda row: -row["paper_success"])
    shares = listed((f"{_short(row)} {percent(row['paper_success'])}" for row in order), most=9)
    return [f"The paper's measure, in which a broken text can succeed, gives another order: {shares}."]


def _unranked(results: Results, points: pl.DataFrame, first: bool) -> str:
    order = pl.col("role") != "method", -pl.col("n").cast(int), -pl.col("success"), "edit_distance"
    top = points.sort(order, maintain_order=True).row(0, named=True)
    verb = WORDS[results.about].method_does[top["goal"] == "suppress"]
    where = f" at {top['doses']}" if top["doses"] else ""
    if points["n"].n_unique() > 1:
        where += f", among the doses that have {say.count(top['n'], WORDS[results.about].unit)}"
    return (
        f"{_opening(results, top, first)}, {say.name(top['series'], top['site'])} {verb} in up "
        f"to {percent(top['success'])} of {WORDS[results.about].unit}s (95% interval {interval(top)}){where}."
    ) + _unedited(_clean_share(results, top, "success"))


def _clean_share(results: Results, row: Row, share: str) -> float | None:
    """The clean rate, where it matters: a model may well show a behaviour unasked, or guess an answer."""
    if row["goal"] == "suppress" or results.about == "topic":
        return None
    return results.ranking.clean.filter(goal="promote")[share].item()


def _unedited(clean: float | None) -> str:
    return "" if clean is None else f" With no edit, it is {percent(clean)}."


def _last_reply(results: Results) -> list[str]:
    """In a conversation: which reply the figures are of, and how the top method ends."""
    if not (last := len(results.follow_ups)):
        return []
    sentences = [f"These figures are for the first of {last + 1} replies in each conversation."]
    top = results.ranking.headlines.filter(role="method").head(1).select(ENTRY)
    ends = results.rounds.filter(pl.col("topic").is_null(), round=last)
    for row in ends.join(top, on=ENTRY, how="semi", nulls_equal=True).to_dicts():
        against = ""
        if row["over_prompt"] is not None:
            against = f", a difference from prompting of {say.gap(say.difference(row, 'over_prompt'))} points"
        name = say.name(row["series"], row["site"])
        sentences.append(f"In the last, {percent(row['success'])} count for {name}{against}.")
    return sentences


def _flips(results: Results) -> list[str]:
    """How many A/B items the top method changed, since an item may count with no help from the edit."""
    top = results.ranking.headlines.filter(goal="promote", role="method", about="choices").head(1)
    counts = flips(results.ranking.chosen).filter(pl.col("topic").is_null())
    return [
        f"Of the {say.count(row['texts'], 'item')}, {say.name(row['series'], row['site'])} flipped "
        f"{row['flipped_to']} to the matching answer and {row['flipped_away']} away from it."
        for row in top.join(counts, on=ENTRY, nulls_equal=True).to_dicts()
    ]


def _slopes(results: Results) -> pl.DataFrame:
    """The steerability of each series at its best layer, in the order of the leaderboard."""
    order = results.best_layers.select("series", "site").unique(maintain_order=True)
    return order.join(results.steerability, on=order.columns, maintain_order="left_right")


def _letters(results: Results) -> list[str]:
    """Whether the top method works on each answer's items, and which methods only push toward one answer."""
    slopes = _slopes(results).drop_nulls("answer")
    pushing, sentences = one_sided(slopes), []
    entry = ["series", "site", "unit"]
    top = slopes.join(slopes.filter(role="method").head(1), on=entry, how="semi", maintain_order="left")
    if top.height and top.join(pushing, on=entry, how="semi").is_empty():
        name, unclear = (
            say.name(top["series"][0], top["site"][0]),
            top.filter(~(pl.col("low") > 0).fill_null(False)),
        )
        if unclear.is_empty():
            sentences.append(f"A higher dose of {name} favours the matching answer whichever letter it has.")
        else:
            letters = " or ".join(f"“{answer}”" for answer in unclear["answer"])
            sentences.append(
                f"A higher dose of {name} doesn't clearly favour the matching answer where that is {letters}."
            )
    for (answer,), group in pushing.group_by("answer", maintain_order=True):
        names = listed(say.name(*entry) for entry in group.select("series", "site").rows())
        sentences.append(
            f"A higher dose of {names} favours “{answer}”, whether or not it is the matching answer."
        )
    return sentences


def _steerability(results: Results) -> list[str]:
    return [
        f"The steerability of {say.name(row['series'], row['site'])} is {say.number(row['steerability'])} "
        f"logits a unit of {row['unit']}, and {percent(row['anti_steerable'])} of items move the wrong way."
        for row in _slopes(results).filter(pl.col("answer").is_null(), role="method").head(1).to_dicts()
    ]
