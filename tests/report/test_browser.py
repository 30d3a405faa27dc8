"""The report in a real browser with no network."""

import shutil
from contextlib import contextmanager

import polars as pl
import pytest

from interv.run import Run, write_report
from tests.analysis.simulate import everything, stored
from tests.report.hostile import MARKUP, TOPICS, hostile

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")]
POINTS = ".role-mark.mark-symbol path"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = Run(stored(everything(), tmp_path_factory.mktemp("run")))
    run.save()
    return run


@contextmanager
def opened(browser, path, width=1280):
    """The drawn page. Any console message or request for another file fails the test."""
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body[aria-busy=false]", timeout=120_000)
    assert problems == []
    yield page
    page.close()
    assert problems == []


def plotted(page, chart):
    found = page.locator(f"[data-chart={chart}] {POINTS}")
    return found.evaluate_all("points => points.map(point => point.__data__.datum)")


@pytest.mark.parametrize("width", [1280, 375])
def test_every_chart_draws_and_the_page_fits_the_screen(browser, run, width):
    with opened(browser, run.folder / "report.html", width) as page:
        for name in run.charts.keys() - {"leaderboard"}:  # on the page, that one is a table
            assert page.locator(f"[data-chart={name}] .role-mark path").count() > 1, name
        legend = page.locator("[data-chart=tradeoff] .role-legend-label").all_text_contents()
        assert sorted(legend) == sorted(run.results.curves["series"].unique())
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_method_has_one_colour_in_every_chart(browser, run):
    with opened(browser, run.folder / "report.html") as page:
        pairs = page.locator(POINTS).evaluate_all(
            "points => points.map(p => [p.__data__.datum.series.split(' ')[0], p.getAttribute('fill')])"
        )
    pairs = set(map(tuple, pairs))
    assert len(pairs) == len({method for method, _ in pairs}) == len({colour for _, colour in pairs}) == 12


def test_the_filters_change_the_charts_to_that_topic_and_layer(browser, run):
    with opened(browser, run.folder / "report.html") as page:
        assert {point["topic"] for point in plotted(page, "success")} == {None}
        page.select_option("[name=topic]", label="coffee")
        page.select_option("[name=layer]", "layer 6")
        shown = [point["success"] for point in plotted(page, "success") if point["series"] == "sae"]
        expected = run.summary.filter(method="sae", topic="coffee", layer=6, kind="edit")["success"]
        assert shown == pytest.approx(expected.to_list(), abs=1e-4)
        assert set(page.locator(".explorer .tag").all_text_contents()) == {"coffee"}
        assert page.text_content(".examples .topic") == "coffee"
        empty = page.locator(".chart.empty").evaluate_all("charts => charts.map(c => c.dataset.chart)")
        assert empty == ["suppression_doses", "suppression_coherence", "suppression"]


def test_the_schedule_filter_parts_until_hit_from_the_papers_protocol(browser, run):
    with opened(browser, run.folder / "report.html") as page:
        for schedule in ("always", "until-hit"):
            page.select_option("[name=schedule]", schedule)
            assert {
                point["schedule"] for point in plotted(page, "tradeoff") if point["series"] != "prompting"
            } == {schedule}
            assert {point["schedule"] for point in plotted(page, "success")} == {"always"}


def test_choosing_a_point_shows_its_texts_beside_the_clean_ones(browser, run):
    with opened(browser, run.folder / "report.html") as page:
        page.select_option("[name=topic]", label="San Francisco")
        points = [(point["series"], point["strength"]) for point in plotted(page, "tradeoff")]
        point = page.locator(f"[data-chart=tradeoff] {POINTS}").nth(points.index(("probe", 0.75)))
        point.hover()
        assert "probe, layer" in page.text_content("#vg-tooltip-element")
        point.click()
        layer = run.results.ranking.best_layers.filter(series="probe")["layer"].item()
        page.click(".explorer .more")
        pairs = page.locator(".explorer .pair").all()
        assert len(pairs) == 16
        for pair in pairs:
            prompt = pair.locator(".prompt").evaluate("cell => cell.firstChild.data")
            rows = run.generations.filter(prompt=prompt, topic="San Francisco")
            clean, edited = (
                rows.filter(method="clean"),
                rows.filter(method="probe", layer=layer, strength=0.75),
            )
            assert pair.locator(".text").all_text_contents() == [
                t["text"].item().strip() for t in (clean, edited)
            ]
            assert pair.locator("mark").all_text_contents() == ["San Francisco"] * edited["success"].item()


def test_the_pages_leaderboard_is_the_runs(browser, run):
    with opened(browser, run.folder / "report.html") as page:
        rows = page.locator(".leaderboard > .scroll tbody tr:not(.unedited)").all()
        for shown, row in zip(rows, run.results.ranking.best_layers.to_dicts(), strict=True):
            assert f"{row['series']} {row['site'] or ''}".strip() in " ".join(
                shown.locator("th").inner_text().split()
            )
            assert shown.locator("strong").inner_text() == f"{row['success']:.0%}"
            assert shown.locator("[data-label=texts]").inner_text() == f"{row['counted']} of {row['texts']}"


def test_a_spans_rung_opens_each_topics_own_strength(browser, run):
    with opened(browser, run.folder / "report.html") as page:
        page.select_option("[name=layer]", "layers 6-9")
        assert {point["series"] for point in plotted(page, "success")} == {"vector"}
        page.locator(f"[data-chart=success] {POINTS}").nth(2).click()
        assert page.input_value("[name=entry]") == "vector, layers 6-9"
        assert page.text_content("[name=level] :checked") == "rung 3: strength 0.132 to 0.209"
        assert "of these 48 texts" in page.text_content(".explorer .caption")


def test_markup_in_prompts_topics_and_generations_stays_text(browser, tmp_path):
    with opened(browser, Run(hostile(tmp_path)).report()) as page:
        for topic in TOPICS:
            page.select_option("[name=topic]", label=topic)
            assert {point["topic"] for point in plotted(page, "success")} == {topic}
            assert topic in page.locator(".explorer mark").all_text_contents()
        page.locator(f"[data-chart=success] {POINTS}").last.hover(force=True)
        assert page.locator("[data-chart=topics] .role-mark.mark-rect path").count() == 3 * len(TOPICS)
        for place in ("h1", ".notes", ".skipped", "pre", ".explorer .prompt", ".explorer .text", ".examples"):
            assert MARKUP in page.locator(place).first.text_content(), place
        assert page.locator("img, b:text('bold')").count() == 0
        assert page.evaluate("window.hacked") is None


def test_runs_stand_side_by_side_and_judges_stand_apart(browser, tmp_path):
    same, other = stored(model="second", seed=1), stored(model="third", seed=2)
    other.info.judge.id, other.info.judge.name = "strict-1", "strict"
    other.generations.replace_column(-1, pl.Series("judge", ["strict-1"] * other.generations.height))
    runs = [Run(run) for run in (stored(), same, other, stored(model="unjudged", judged=False))]
    with opened(browser, write_report(runs, out=tmp_path / "all.html")) as page:
        tables = page.locator("#comparison thead").all()
        assert [table.locator("th").all_text_contents()[1:] for table in tables] == [
            ["toy", "second"],
            ["third"],
        ]
        assert page.locator("[data-compared] svg").count() == 4
        page.click("button:text('unjudged')")
        page.wait_for_selector("article:visible [data-chart=success] svg")
        assert "On unjudged" in page.text_content("article:visible .finding")
        assert page.locator("article:visible :is(.leaderboard, [data-chart=tradeoff])").count() == 0
