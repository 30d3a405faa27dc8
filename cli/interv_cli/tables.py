"""What `sweep` and `report` print, laid out for 80 columns."""

from collections.abc import Iterator

import polars as pl
from rich import box
from rich.table import Table
from rich.text import Text

from interv.analysis import Results
from interv.analysis.conditions import BOARD, CLEAN, ENTRY, SERIES
from interv.report import words as say
from interv.report.finding import finding
from interv.report.notes import notes
from interv.report.tables import shown
from interv.run import Run
from interv_cli import stdout

MOST_LINES, MOST_ROUNDS = 8, 8


def _text(value: object, style: str = "") -> Text:
    """Never markup, and never an escape sequence."""
    return Text(stdout.harmless(value).replace("\n", " "), style)


def _table(title: str, headers: list[str], rows: list[list[str]], caption: str = "") -> Table:
    table = Table(title=_text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    table.pad_edge, table.collapse_padding, table.min_width = False, True, min(len(title), 80)
    if caption:
        table.caption, table.caption_justify = _text(caption, "none"), "left"
    table.add_column("method", overflow="fold")
    for header in headers:
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _name(results: Results, row: say.Row, series: str) -> str:
    """With its layer, unless that is the run's only one."""
    plain = results.summary["site"].drop_nulls().n_unique() < 2 and row["layer"] == row["last_layer"]
    site = "" if plain or not row["site"] else f", {row['site']}"
    return series + site + (" [control]" if row["role"] == "control" else "")


def _with_goal(name: str, row: say.Row) -> str:
    return f"{name} (suppressing)" if row["goal"] == "suppress" else name


def _leaderboard(results: Results, entries: list[say.Row]) -> Table:
    first = entries[0]
    clean = results.ranking.clean.filter(goal=first["goal"]).row(0, named=True)
    if first["about"] == "choices":
        headers = ["items that\ncount", "95%\ninterval", "items", "at any\nKL"]
        headers += ["matching answer's\nprobability"]
        endings = [[say.number(row["score"])] for row in entries]
        unedited = [say.percent(clean["success"]), "", "", "", say.number(clean["score"])]
    else:
        headers = ["coherent\nsuccess", "95%\ninterval", "texts", "raw\nsuccess"]
        headers += ["successes'\ncoherence", "paper's\nmeasure"]
        endings = [
            [say.number(r["success_coherence"], ".1f"), say.percent(r["paper_success"])] for r in entries
        ]
        unedited = [say.percent(clean["coherent_success"]), "", "", say.percent(clean["success"])]
    rows = [
        [
            _name(results, row, say.unscheduled(row["series"], row["schedule"])),
            say.percent(row["success"]),
            say.interval(row),
            f"{row['counted']}/{row['texts']}",
            say.percent(row["raw_success"]),
            *ending,
        ]
        for row, ending in zip(entries, endings, strict=True)
    ]
    if first["goal"] == "promote":
        rows.append(["clean", *unedited])
    return _table(say.protocol(first), headers, rows, say.rule(first))


def _steerability(results: Results) -> Table:
    found = results.steerability.join(
        results.best_layers, on=["series", "site"], how="semi", maintain_order="left"
    )
    rows = [
        [
            f"  answer {row['answer']}" if row["answer"] else _name(results, row, row["series"]),
            row["unit"],
            say.number(row["steerability"]),
            f"{say.number(row['low'])} to {say.number(row['high'])}",
            say.percent(row["anti_steerable"]),
            str(row["items"]),
        ]
        for row in found.to_dicts()
    ]
    headers = ["dose", "slope", "95%\ninterval", "anti-\nsteerable", "items"]
    caption = "The slope of an item's logit difference against the dose. A negative one is anti-steerable."
    return _table("Steerability", headers, rows, caption)


def _side_effects(results: Results, entries: pl.DataFrame) -> Table:
    rows = [
        [
            _name(results, row, _with_goal(row["series"], row)),
            say.number(row["kl"]),
            say.percent(row["accuracy"]),
        ]
        for row in entries.to_dicts()
    ]
    accuracy = results.summary.filter(CLEAN).select(pl.col("accuracy").mean()).item()
    clean = ["clean", say.number(0), say.percent(accuracy)]
    headers = ["KL on\nunrelated texts", "accuracy on\nknown answers"]
    return _table("Side effects, at the same doses", headers, [*rows, clean])


def _rounds(results: Results, rounds: pl.DataFrame) -> Table:
    """Each entry's coherent success in each reply. A long conversation shows its first and last ones."""
    numbers = rounds["round"].unique().sort().to_list()
    if len(numbers) > MOST_ROUNDS:
        numbers = numbers[: MOST_ROUNDS // 2] + numbers[-MOST_ROUNDS // 2 :]
    rows = []
    for entry in rounds.filter("headline", pl.col("topic").is_null()).partition_by(SERIES):
        first, rates = entry.row(0, named=True), dict(entry.select("round", "success").rows())
        name = _name(results, first, _with_goal(first["series"], first))
        rows.append([name, *(say.percent(rates.get(number)) for number in numbers)])
    return _table("Coherent success in each reply", [str(number + 1) for number in numbers], rows)


def _harness(results: Results, scores: pl.DataFrame) -> Table:
    """One task's scores on one metric."""
    first, several_topics = scores.row(0, named=True), scores["topic"].drop_nulls().n_unique() > 1
    unit, sign, form = (100, "%", ".1f") if scores["share"].all() else (1, "", ".3f")

    def figure(value: float | None, plus: str = "") -> str:
        return "" if value is None else say.number(unit * value, plus + form)

    def interval(low: float | None, high: float | None) -> str:
        return "" if low is None else f"{figure(low)} to {figure(high)}"

    rows = []
    for row in scores.to_dicts():
        name = row["series"] + (f" for {row['topic']}" if several_topics and row["topic"] else "")
        rows.append(
            [
                _name(results, row, _with_goal(name, row)),
                figure(row["score"]) + sign,
                interval(row["low"], row["high"]),
                figure(row["change"], "+"),
                interval(row["change_low"], row["change_high"]),
            ]
        )
    title = f"{first['task']}: {first['metric']} on {first['items']:,} items, at each method's best dose"
    caption = "Lower is better." if first["higher_is_better"] is False else ""
    return _table(title, ["score", "95%\ninterval", "change\nfrom clean", "95%\ninterval"], rows, caption)


def _as_in_report(results: Results, title: str, name: str, table: pl.DataFrame, caption: str) -> Table:
    cells = shown(name, table, say.WORDS[results.about])
    headers = [
        heading if heading[:2].isupper() else heading[0].lower() + heading[1:]
        for heading in cells.columns[1:]
    ]
    return _table(title, headers, [list(row) for row in cells.rows()], caption)


def _others(results: Results) -> Iterator[Table]:
    """The tables that only some runs have."""
    tables, subject = results.tables, say.WORDS[results.about].subject
    if "rounds" in tables:
        yield _rounds(results, tables["rounds"])
    if "steerability" in tables:
        yield _steerability(results)
    if (measured := results.ranking.headlines.drop_nulls("kl")).height:
        yield _side_effects(results, measured)
    if "harness" in tables:
        yield from (_harness(results, own) for own in tables["harness"].partition_by("task", "metric"))
    if "together" in tables:
        caption = f"All rows cover the same texts, even those that never had a suppressed {subject}."
        yield _as_in_report(
            results, f"Each {subject}, and all at once", "together", tables["together"], caption
        )
    if "gates" in tables:
        pooled = tables["gates"].filter("headline", pl.col("topic").is_null())
        yield _as_in_report(results, "On each side of the gate", "gates", pooled, "")
    if "detection" in tables:
        found = results.at_best_layers(tables["detection"]).unique(
            ["series", "site", "topic"], maintain_order=True
        )
        place = pl.col("auc").rank("ordinal")
        ends = found.filter(((place == 1) | (place == pl.len())).over("series", "site"))
        caption = (
            f"Each method's worst and best {subject}. The report has the rest."
            if ends.height < found.height
            else ""
        )
        yield _as_in_report(results, "Detection", "auc", ends, caption)


def _by_dose(results: Results, points: pl.DataFrame, title: str, measure: str) -> Table:
    points = results.at_best_layers(points).filter(pl.col("topic").is_null())
    headers = [measure, "95%\ninterval", "texts", "edit\ndistance", "distinct\nbigrams"]
    rows = []
    for entry in points.partition_by("series"):
        rows.append([_name(results, entry.row(0, named=True), entry["series"][0])])
        rows += [
            [
                f"  {row['doses'] or 'no dose'}",
                say.percent(row[measure]),
                say.interval(row),
                str(row["n"]),
                say.number(row["edit_distance"] if row["site"] else None),
                say.percent(row["distinct_bigrams"]),
            ]
            for row in entry.to_dicts()
        ]
    return _table(title, headers, rows)


def _probe_accuracy(results: Results) -> list[str]:
    if "accuracy" not in results.fits:
        return []
    probes = results.fits.filter(method="probe").drop_nulls("accuracy")
    parts = []
    for (topic,), fits in probes.group_by("topic", maintain_order=True):
        ends = dict.fromkeys(say.percent(end) for end in fits["accuracy"].sort().gather([0, -1]))
        parts.append(f"{topic} {' to '.join(ends)}")
    return [f"Probe accuracy on held-out pairs: {say.listed(parts, most=12)}."] if parts else []


def print_run(run: Run) -> None:
    results = run.results
    console = stdout.console()
    console.width = min(console.width, 100)
    ranking = results.ranking
    tables = [_leaderboard(results, board.to_dicts()) for board in ranking.headlines.partition_by(BOARD)]
    if not tables:
        curves = (
            (results.curves, "Raw success by dose", "success"),
            (results.suppression, "Suppression", "removed"),
        )
        tables = [_by_dose(results, *curve) for curve in curves if curve[0].height]
    tables += _others(results)
    skips = [f"Not run: {sentence}" for sentence in say.skips(results.skipped)]
    if len(skips) > MOST_LINES:
        skips[MOST_LINES - 1 :] = [f"Not run: {len(skips) - MOST_LINES + 1} more, listed in the report."]
    lines = [*_probe_accuracy(results), *skips, *(f"Note: {note}" for note in notes(results))]
    if results.judge and results.judge.name != "builtin":  # the notes name that one
        lines.insert(0, f"Coherence, from 1 to 10, is judged by {results.judge.name}.")
    if ties := say.layer_ties(ranking.leaderboard):
        lines[:0] = [
            "Each text's layer and dose are chosen on other prompts. The report has every layer.",
            *ties,
        ]
    elif results.summary.drop_nulls("site").n_unique(ENTRY) > results.summary.drop_nulls("site").n_unique(
        SERIES
    ):
        lines.insert(0, "Each method is shown at its best layer. The report has them all.")

    console.print()
    for place, sentence in enumerate(finding(results)):
        console.print(_text(sentence, "" if place else "bold"))
    for table in tables:
        console.print()
        console.print(table)
    console.print()
    for line in lines:
        console.print(_text(line))
