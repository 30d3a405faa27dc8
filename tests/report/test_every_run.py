"""Every kind of run in a real browser: under each menu, the page's figures and texts are the run's own."""

import re

import numpy as np
import polars as pl
import pytest

from interv.analysis import across
from interv.run import Run, write_report
from tests.report import expected, runs
from tests.report.reading import choose, click, everything_on_show

KINDS = {
    "spans with suppression": lambda folder: [runs.both_goals(folder)],
    "schedules": lambda folder: [runs.schedules(folder)],
    "A/B items": lambda folder: [runs.choices(folder, prompts=12)],
    "an instruction, with benchmarks": lambda folder: [runs.with_harness(runs.instruction(folder))],
    "rounds": lambda folder: [runs.conversations(folder)],
    "components and a gate": lambda folder: [runs.gated(folder)],
    "a sum": lambda folder: [runs.composed(folder, prompts=6)],
    "two runs": lambda folder: runs.rivals(),
}
KEY = ["run", "goal", "series", "other", "site", "topic", "dose", "answer", "gate_open", "round", "metric"]
WORDS = ("Dose", "Doses chosen", "Topic", "Behaviour", "Matching answer", "Per", "Gate", "Run", "Task")
PAIRS = ("gaps", "pairs", "controls")


def paired(found, table):
    """Each row of the page with its row of the run's table. Neither may have one that the other lacks."""
    names = [name for name in KEY if name in table]

    def key(row):
        own = {name: row.get(name) for name in names}
        if row["series"] == "clean":
            own |= {"goal": row.get("goal") or "promote", "dose": None}
        return tuple(own.items())

    rows = {key(row): row for row in table.to_dicts()}
    assert sorted((key(item["row"]) for item in found), key=str) == sorted(rows, key=str)
    return [(item, rows[key(item["row"])]) for item in found]


def assert_written(cell, values):
    """The cell's numbers are these values, to the decimals that it shows."""
    numbers = re.findall(r"-?[\d.]+", cell.replace("−", "-"))
    assert len(numbers) == len(values), cell
    for number, value in zip(numbers, values, strict=True):
        margin = 1 if "<" in cell or ">" in cell else 0.501 / 10 ** len(number.partition(".")[2])
        assert float(number) == pytest.approx(100 * value if "%" in cell else value, abs=margin), cell


def assert_cells(line, row):
    assert line["name"].startswith(row["series"])
    for heading, cell in line["cells"].items():
        if heading not in WORDS:
            for words, usual in expected.SAME_AS.items():
                heading = heading.replace(words, usual)
            in_points = "points" in f"{heading} {cell}".lower()
            values = [row[column] for column in expected.HEADINGS[heading] if row[column] is not None]
            assert_written(cell, [100 * value if in_points else value for value in values])


def assert_drawn(points, x, y):
    """The points hold their rows' figures, and stand where those figures say."""
    for point, row in points:
        for name in row.keys() & point["row"].keys():
            if isinstance(row[name], float):
                assert point["row"][name] == pytest.approx(row[name], rel=1e-4, abs=1e-9), name
    for axis, column, direction in ("x", x, 1), ("y", y, -1):
        values = np.array([row[column] for _, row in points if column], float)
        if len(set(values.round(4))) > 1:
            values = np.log(values) if column in ("kl", "token_prob", "perplexity") else values
            pixels = [point[axis] for point, _ in points]
            slope, start = np.polyfit(values, pixels, 1)
            assert direction * slope > 0 and slope * values + start == pytest.approx(pixels, abs=0.5), column


def assert_texts(run, item, topic=None):
    """What opened is the row's own texts, each beside the clean one, and the caption counts them."""
    row, panel = {"topic": topic} | item["row"], item["opens"]
    own = expected.texts(run, row)
    achieved, counted = (sum(text[key] for text in own) for key in ("achieved", "coherent_success"))
    assert re.search(rf"of these {len(own)} .*, {achieved} \(.*, and {counted} \(", panel["caption"])
    wanted = [
        {"topic": text["topic"], **expected.written(run, text, whole=row.get("round") is not None)}
        for text in own
    ]
    assert sorted(panel["pairs"], key=str) == sorted(wanted, key=str)


def assert_gaps(run, lines, board, menus):
    """A pair's entries are both on the leaderboard, and its gap is the difference between their rates."""
    rates = {tuple(entry): rate for *entry, rate in board.select(*expected.ENTRY, "coherent_success").rows()}
    for line in lines:
        row = line["row"]
        first, second = (
            (row["goal"], row["series"], row["site"]),
            (row["goal"], row["other"], row["other_site"]),
        )
        gap = run.results.ranking.compare([(first, second)], menus.get("topic")).row(0, named=True)
        difference = rates[first] - rates[second] if gap["same_prompts"] else gap["difference"]
        [cell] = line["cells"].values()
        assert_written(cell, [100 * difference, 100 * gap["low"], 100 * gap["high"]])


def assert_page(page, run, menus):
    every, seen = expected.tables(run), everything_on_show(page)
    assert seen["charts"].keys() == run.charts.keys() - {"leaderboard", "suppression_leaderboard"}
    for name, points in seen["charts"].items():
        table, x, y = expected.chart(name, every, menus)
        assert_drawn(paired(points, table), x, y)
        if (
            points
            and y in ("coherence", "perplexity", "accuracy", "probability")
            and x not in ("layer", "round")
        ):
            [line] = seen["levels"][name]
            assert line[y] == pytest.approx(expected.clean_level(run, name, y, menus.get("topic")), rel=1e-4)
        for point in points:
            if name != "similarity":
                assert_texts(run, point, menus.get("topic"))
    for name, lines in seen["tables"].items():
        if name in PAIRS:
            assert_gaps(run, lines, expected.selected(every["leaderboard"], **menus), menus)
        elif name == "fits":
            assert_fits(lines, run, menus)
        else:
            for line, row in paired(lines, expected.table(name, every, menus)):
                assert_cells(line, row)
                if name not in ("steerability", "together", "harness"):
                    assert_texts(run, line, menus.get("topic"))

    # The button in the menus' bar opens the first method on show.
    rows = [line for lines in seen["tables"].values() for line in lines if line["opens"]]
    if leader := next((line for line in rows if line["row"]["role"] == "method"), None):
        click(page, page.locator("article:visible .read"))
        assert page.text_content("article:visible .explorer .caption") == leader["opens"]["caption"]
        click(page, page.locator("article:visible .close"))
    sampled = page.locator(".sampled:visible").evaluate_all("all => all.map(part => part.dataset.topic)")
    if "sampled" in every:
        assert set(sampled) == set(expected.selected(every["sampled"], menus.get("topic"))["topic"])


def assert_fits(lines, run, menus):
    fits = expected.selected(run.tables["fits"], menus.get("topic"))
    if "layer" in menus:
        ends = [int(layer) for layer in re.findall(r"\d+", menus["layer"])]
        methods = run.summary.filter(site=menus["layer"])["method"].implode()
        fits = fits.filter(pl.col("layer").is_between(ends[0], ends[-1]), pl.col("method").is_in(methods))
    assert [(line["name"], int(line["cells"]["Layer"])) for line in lines] == fits.select(
        "method", "layer"
    ).rows()
    for line, fit in zip(lines, fits.to_dicts(), strict=True):
        for name in (name for name, value in fit.items() if isinstance(value, float)):
            assert_written(line["cells"][name.replace("_", " ").capitalize()], [fit[name]])


def assert_comparison(page, made):
    seen, titles = everything_on_show(page, "#comparison"), [run.results.model for run in made]
    boards = pl.concat(run.leaderboard.with_columns(run=pl.lit(run.results.model)) for run in made)
    for line, row in paired(seen["tables"]["comparison_0"], boards.rename({"success": "coherent_success"})):
        assert_cells(line, row)
        assert_texts(made[titles.index(row["run"])], line)
    for line, row in paired(seen["tables"]["across"], across.gaps(*(run.results for run in made))):
        gap, first, second, _ = line["cells"].values()
        assert_written(gap, [100 * row[key] for key in ("difference", "low", "high")])
        assert_written(first + second, [row["success"], row["other_success"]])
    for run, points in zip(made, seen["charts"].values(), strict=True):
        table, x, y = expected.chart("success", expected.tables(run), {})
        assert_drawn(paired(points, table), x, y)
        for point in points:
            assert_texts(run, point)


def choices_of_menus(run):
    """No menu, each value of each menu alone, and then the last values of all of them together."""
    columns = {"topic": "topic", "layer": "site", "schedule": "schedule"}
    values = {menu: run.summary[column].drop_nulls().unique().sort() for menu, column in columns.items()}
    values = {menu: own for menu, own in values.items() if len(own) > 1}
    alone = [{menu: value} for menu, own in values.items() for value in own]
    together = [{menu: own[-1] for menu, own in values.items()}] if len(values) > 1 else []
    return [{}, *alone, *together]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_under_each_menu_every_figure_is_the_runs_and_every_point_opens_its_own_texts(opened, tmp_path, kind):
    made = [Run(stored) for stored in KINDS[kind](tmp_path)]
    with opened(write_report(made, out=tmp_path / "page.html")) as page:
        for place, run in enumerate(made):
            if len(made) > 1:
                click(page, page.locator(".tabs button").nth(place))
            chosen = {}
            for menus in choices_of_menus(run):
                choose(page, **dict.fromkeys(chosen.keys() - menus.keys(), ""), **menus)
                assert_page(page, run, chosen := menus)
        if len(made) > 1:  # the last run's menus are still set, and mustn't reach the comparison
            assert_comparison(page, made)
