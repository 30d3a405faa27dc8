"""Tables for people to read, on the page and in a paper: few columns, with each interval in its cell."""

from collections.abc import Callable

import polars as pl

from interv.report import words as say
from interv.report.words import Row, Words

Cell = Callable[[Row], str]
NOTHING = "–"
_RANKED = ("leaderboard", "topics", "detection", "gates", "together", "rounds", "comparison", "across")


def saved_names(kind: str) -> dict[str, str]:
    """In a saved file `success` is always the raw rate, so these tables' coherent rates get longer names."""
    if kind not in _RANKED:
        return {}
    return {f"{whose}success": f"{whose}coherent_success" for whose in ("", "clean_", "other_")}


def _name(row: Row) -> str:
    tags = []
    if row.get("role") == "control":
        tags.append("control")
    if purpose := say.purpose(row):
        tags.append(purpose)
    if row.get("ties_best"):
        tags.append("ties for best layer")
    if row.get("few"):
        tags.append(row["few"])
    return say.name(row["series"], row["site"]) + "".join(f" [{tag}]" for tag in tags)


def _rate(column: str) -> Cell:
    return lambda row: (
        say.percent(row[column]) + (f" ({say.interval(row)})" if row["low"] is not None else "")
    )


def _mean(column: str, ends: str = "", form: str = ".2f") -> Cell:
    def cell(row: Row) -> str:
        value, low, high = (say.number(row[key], form) for key in (column, f"{ends}low", f"{ends}high"))
        return value if row[f"{ends}low"] is None else f"{value} ({low} to {high})"

    return cell


def _share(column: str) -> Cell:
    return lambda row: say.percent(row[column])


def _number(column: str, form: str = ".2f") -> Cell:
    return lambda row: say.number(row[column], form)


def _text(column: str) -> Cell:
    return lambda row: NOTHING if row.get(column) in (None, "") else str(row[column])


def _pair(row: Row, subject: str) -> str:
    other = say.name(row["other"], row["other_site"])
    shared = "" if row["same_prompts"] else f" [{say.shared(row, subject)}]"
    return f"{_name(row)} is {say.verdict(row)} {other}{shared}"


def _across(row: Row) -> str:
    first, second = (
        say.name(row[run], row[site]) for run, site in (("run", "site"), ("other_run", "other_site"))
    )
    return f"{_name(row | {'site': None})}: {first} is {say.verdict(row)} {second}"


def _part(row: Row, words: Words) -> str:
    if row["topic"] is None:
        return "all together"
    return f"{words.text_has if row['goal'] == 'promote' else 'lacks'} {row['topic']}"


def _counted(row: Row) -> str:
    return f"{row['counted']} of {row['texts']}" if row["texts"] else NOTHING


def _over_prompt(row: Row) -> str:
    return NOTHING if row["over_prompt"] is None else say.gap(say.difference(row, "over_prompt"))


def _task(row: Row) -> str:
    return f"{row['task']}: {row['metric']}" + (
        ", lower is better" if row["higher_is_better"] is False else ""
    )


def _task_score(row: Row) -> str:
    return _rate("score")(row) if row["share"] else _mean("score", form=".3f")(row)


def _task_change(row: Row) -> str:
    if row["share"] and row["change_low"] is not None:
        return f"{say.gap(say.difference(row, 'change'))} points"
    return _mean("change", "change_", "+.3f")(row)


def _columns(words: Words, goal: str) -> dict[str, dict[str, Cell]]:
    """A line break in a heading is where it may wrap in LaTeX."""
    units, subject = f"{words.unit.capitalize()}s", {words.subject.capitalize(): _text("topic")}
    method, rate = {"Method": _name}, f"{words.rate(goal)}\n(95% interval)"
    scored, counted = {rate: _rate("success")}, {words.rate(goal): _share("coherent_success")}
    counts = {f"{units}\nthat count": _counted}
    raw = {words.raw_rate(goal).replace(" ", "\n"): _share("raw_success")}
    flips = {"Flipped away from\nthe matching answer": _text("flipped_away")}
    if goal == "promote":
        flips = {"Flipped to the\nmatching answer": _text("flipped_to")} | flips
    board = counts | {
        **flips,
        **raw,
        "Coherence\nof successes": _number("success_coherence", ".1f"),
        "Paper's\nmeasure": _share("paper_success"),
    }
    effects = {"KL": _number("kl", ".3f"), "Accuracy": _share("accuracy")}
    gap = "Percentage points\n(95% interval)"
    pairs: dict[str, Cell] = {"Comparison": lambda row: _pair(row, words.subject), gap: say.gap}
    at_dose = {"Dose": _text("doses"), **counted, "Coherence": _number("coherence", ".1f"), units: _text("n")}
    answer = {"Matching\nanswer": lambda row: row["answer"] or "all"}
    auc = {
        "AUC as a detector\n(95% interval)": _mean("auc", "auc_"),
        "Held-out\nexamples": _text("auc_examples"),
    }
    clean = {"With\nno edit": _share("clean_success")}
    return {
        "leaderboard": method | scored | board,
        "topics": method | subject | scored | board,
        "chosen": {
            **method,
            "Doses chosen": _text("doses"),
            "Successes that\nopen with the topic": lambda row: say.percent(
                row["first_word"] if row["goal"] == "promote" else None
            ),
            "Mean\nscore": lambda row: say.number(None if row["about"] == "topic" else row["score"]),
            **effects,
        },
        "differences": pairs,
        "controls": pairs,
        "comparison": method
        | scored
        | {
            "Run": _text("run"),
            **counts,
            "Floor": _number("floor"),
            "Can't be\ncompared with": _text("not_comparable_with"),
        },
        "across": {
            "Comparison": _across,
            gap: say.gap,
            "First": _share("success"),
            "Second": _share("other_success"),
            "Shared\nprompts": _text("prompts"),
        },
        "curves": method | {"Raw success\n(95% interval)": _rate("success")} | subject | at_dose,
        "suppression": method | {"Raw suppression\n(95% interval)": _rate("removed")} | subject | at_dose,
        "choices": method
        | {"Probability\n(95% interval)": _mean("probability"), **subject, "Dose": _text("doses")}
        | answer
        | effects,
        "steerability": method
        | {"Slope\n(95% interval)": _mean("steerability"), "Per": _text("unit"), **answer}
        | {"Anti-\nsteerable": _share("anti_steerable"), "Items": _text("items")},
        "detection": method | scored | subject | auc,
        "auc": {"Method": lambda row: say.name(row["series"], row["site"])} | subject | auc,
        "gates": method
        | scored
        | {"Gate": lambda row: "open" if row["gate_open"] else "closed", **subject, **counts, **clean}
        | {"Gate\nopened": _share("opened")},
        "together": {"Intervention": lambda row: f"{row['series']}: {_part(row, words)}"}
        | scored
        | {"Raw\nsuccess": _share("raw_success"), **clean, units: _text("texts")},
        "rounds": method
        | scored
        | {"Reply": lambda row: str(row["round"] + 1), **subject, **counts, **raw}
        | {"Coherence": _number("coherence", ".1f"), "Points over prompting\n(95% interval)": _over_prompt},
        "harness": method
        | {"Task": _task, **subject, "Score\n(95% interval)": _task_score}
        | {"Change from clean\n(95% interval)": _task_change, "Items": _text("items")},
        "reconstruction": method
        | {"Error": _number("error", ".3f"), "Coherence": _number("coherence", ".1f")}
        | {
            "Change from\nclean": _number("coherence_change", "+.1f"),
            "Perplexity": _number("perplexity", ".1f"),
        },
    }


def _plain(column: pl.Series) -> Cell:
    """Every figure in a column has the same decimals."""
    if not column.dtype.is_float():
        return _text(column.name)
    sizes = column.abs()
    form = ".0f" if (sizes >= 100).all() else ".2e" if sizes.is_between(1e-12, 0.005).any() else ".3f"
    return _number(column.name, form)


def shown(name: str, table: pl.DataFrame, words: Words) -> pl.DataFrame:
    """The table as text. A column with nothing in it is left out."""
    suppressing = "goal" in table and table["goal"].eq_missing("suppress").all()
    titles = (words.subject if column == "topic" else column.replace("_", " ") for column in table.columns)
    plain = dict(zip(map(str.capitalize, titles), map(_plain, table), strict=True))
    cells = _columns(words, "suppress" if suppressing else "promote").get(name, plain)
    rows = table.to_dicts()
    columns = (pl.Series(heading, list(map(cell, rows)), pl.String) for heading, cell in cells.items())
    return pl.DataFrame([column for column in columns if (column != NOTHING).any()])
