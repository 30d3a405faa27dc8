"""Working the page in a real browser. The tests share one page, which is slow to draw."""

import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import polars as pl
import pytest

from interv.report import formats
from interv.report import words as say
from interv.report.views import views
from interv.run import Run
from tests.analysis.simulate import everything, stored
from tests.report.reading import POINTS, choose, click, plotted, points, saved, settled, table, texts

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(stored(everything(), tmp_path_factory.mktemp("run")))


@pytest.fixture(scope="module")
def shared(opened, run):
    with opened(run.report()) as page:
        yield page


@pytest.fixture
def page(shared):
    shared.set_viewport_size({"width": 1280, "height": 800})
    shared.evaluate("location.hash = ''; scrollTo(0, 0)")
    settled(shared)
    return shared


def percent(text):
    return [float(figure) / 100 for figure in re.findall(r"[\d.]+", text)]


def assert_leaderboard(cells, expected):
    expected = {say.name(row["series"], row["site"]): row for row in expected.to_dicts()}
    cells = {name: rest for name, *rest in cells if name != "clean"}
    assert cells.keys() == expected.keys()
    for name, (rate, counted, raw, _, papers) in cells.items():
        row, figures = expected[name], ("success", "low", "high", "raw_success", "paper_success")
        assert percent(f"{rate} {raw} {papers}") == pytest.approx([row[key] for key in figures], abs=0.0051)
        assert counted == f"{row['counted']} of {row['texts']}"


def test_the_first_screen_explains_itself(page, run):
    seen = page.locator(".kicker, .about, .terms dt, .opening :is(.caption, .text)").evaluate_all(
        "all => all.filter(p => p.getBoundingClientRect().bottom < innerHeight).map(p => p.innerText)"
    )
    cited, about, *terms, method, clean, edited = seen
    assert "Bhalla" in cited and "org/toy" in about and "coffee and San Francisco" in about
    assert terms == ["Success", "Coherence", "Suppression", "Strength"] and "Adds a direction" in method
    assert "rung" not in page.inner_text("main")
    row = run.counted.filter(text=f" {edited}", series=run.leaderboard["series"][0], counts=True).row(
        0, named=True
    )
    assert (
        run.generations.filter(method="clean", prompt=row["prompt"], topic=row["topic"])["text"][0]
        == f" {clean}"
    )


def test_a_method_has_one_colour_in_every_chart(page):
    pairs = page.locator(POINTS).evaluate_all(
        "points => points.map(p => [p.__data__.datum.series.split(' ')[0], p.getAttribute('fill')])"
    )
    pairs = set(map(tuple, pairs))
    assert len(pairs) == len({method for method, _ in pairs}) == len({colour for _, colour in pairs}) == 12


def test_a_leaderboard_row_is_marked_and_its_texts_can_be_narrowed_to_a_verdict(page, run):
    click(page, page.locator("[data-table=leaderboard_0] button", has_text="probe"))
    assert page.locator("[data-table=leaderboard_0] [aria-pressed=true]").count() == 1
    choose(page, why="below the floor")
    own = run.counted.filter(series="probe", site="best layer", why="below the floor")
    assert sorted(f" {pair[-1]}" for pair in texts(page)) == sorted(own["text"]) and own.height


def test_a_heat_maps_cell_opens_its_topic_with_the_prompt_that_the_model_got(page, run):
    cell = page.locator("[data-chart=topics] [aria-label^='Method prompting, Topic coffee']")
    click(page, cell)
    own = run.counted.filter(series="prompting", topic="coffee")
    given = own["template"].str.replace_all("{topic}", "coffee", literal=True) + own["prompt"]
    assert len(texts(page)) == own.height
    assert sorted(page.locator(".explorer .given").all_text_contents()) == sorted(given)
    assert cell.get_attribute("aria-pressed") == "true"


def test_an_open_point_is_marked_and_stays_in_sight_above_its_texts(page, run):
    choose(page, topic="San Francisco")
    at = [(point["series"], point["strength"]) for point in plotted(page, "success")].index(("probe", 0.75))
    click(page, points(page, "success").nth(at), force=True)
    successes = round(24 * plotted(page, "success")[at]["success"])
    assert len(texts(page)) == 24
    assert page.locator(".explorer mark").all_text_contents() == ["San Francisco"] * successes
    marked = page.locator("[data-chart=success] [aria-pressed=true]")
    assert marked.evaluate(
        "point => [point.__data__.datum.strength, getComputedStyle(point).strokeWidth]"
    ) == [0.75, "10px"]
    assert marked.bounding_box()["y"] < page.locator(".explorer").bounding_box()["y"]


def open_point(page, chart):
    return page.locator(f"[data-chart={chart}] [aria-pressed=true]").evaluate("point => point.__data__.datum")


def test_where_points_overlap_a_click_opens_the_top_one_and_a_menu_offers_the_others(page):
    rows = plotted(page, "doses")
    spot = [at for at, row in enumerate(rows) if row["step"] == 7 and row["coherent_success"] == 0]
    click(page, points(page, "doses").nth(spot[0]), force=True)
    assert len(spot) > 2 and open_point(page, "doses") == rows[spot[-1]]  # the last is drawn on top
    offered = page.locator("[name=nearby] option").all_text_contents()
    for row in (rows[at] for at in spot[:2]):
        page.select_option("[name=nearby]", index=offered.index(f"{row['name']}, {row['label']}"))
        settled(page)
        assert open_point(page, "doses") == row


def test_the_keyboard_reaches_every_point_and_closing_brings_it_back_into_view(page):
    assert page.locator("[data-chart=success] [tabindex='0']").count() == 1
    page.focus("[data-chart=success] [tabindex='0']")
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    settled(page)
    assert open_point(page, "success") == plotted(page, "success")[2]
    assert page.locator(".explorer:focus-within").count() == 1
    page.evaluate("scrollTo(0, 0)")
    page.keyboard.press("Escape")
    settled(page)
    third = points(page, "success").nth(2)
    assert page.is_hidden(".explorer") and third.evaluate("point => point === document.activeElement")
    assert 60 < third.bounding_box()["y"] < 800


def test_a_tooltip_leaves_out_what_a_point_has_no_value_for(page):
    labels = page.locator(".role-mark path").evaluate_all(
        "all => all.map(p => JSON.stringify(p.__data__.tooltip ?? ''))"
    )
    assert not [label for label in labels if re.search("null|NaN|undefined", label)]
    points(page, "success").last.hover(force=True)
    assert "random, layer" in page.text_content("#vg-tooltip-element")


def test_the_menus_stay_in_view_and_each_figure_says_which_of_them_it_follows(page):
    choose(page, topic="coffee", layer="layer 6")
    rates = [percent(row[1])[0] for row in table(page, "leaderboard_0")[:-1]]
    assert rates == sorted(rates, reverse=True)
    assert page.text_content("[data-chart=success] .scope") == "coffee, layer 6"
    assert page.text_content("[data-chart=reconstruction] .scope") == "layer 6"
    assert page.text_content(".examples .topic") == "coffee"
    empty = page.locator("figure.empty").evaluate_all("charts => charts.map(c => c.dataset.chart)")
    assert empty == ["spans", "suppression_doses", "suppression_coherence", "suppression"]
    page.locator("pre").scroll_into_view_if_needed()
    assert page.locator(".filters").bounding_box()["y"] == 0


def test_open_texts_follow_the_menus_and_close_where_their_method_did_not_run(page, run):
    click(page, page.locator("[data-table=leaderboard_0] button", has_text="probe"))
    for layer, site in ("layer 6", "layer 6"), ("", "best layer"):
        choose(page, layer=layer)
        own = run.counted.filter(series="probe", site=site)
        assert sorted(f" {pair[-1]}" for pair in texts(page)) == sorted(own["text"])
    choose(page, schedule="until-hit")
    assert page.is_hidden(".explorer") and "texts" not in page.url


def test_a_schedule_parts_until_hit_from_the_papers_protocol(page):
    choose(page, schedule="until-hit")
    assert {p["schedule"] for p in plotted(page, "tradeoff") if p["series"] != "prompting"} == {"until-hit"}
    assert page.locator(".board:visible h3").all_text_contents()[-1].startswith("Schedule until-hit")
    assert plotted(page, "success") == []


def test_back_and_a_link_restore_the_menus_with_their_texts(page):
    page.evaluate("location.hash = 'layer=layers+6-9&texts=vector&dose=rung+3'")
    settled(page)
    assert {point["series"] for point in plotted(page, "success")} == {"vector"}
    assert page.text_content("[name=dose] :checked") == "strength 0.132 to 0.209"
    first = texts(page)
    choose(page, texts="prompting")
    assert "texts=prompting" in page.url and texts(page) != first
    page.go_back()
    settled(page)
    assert (
        page.input_value("[name=texts]") == "vector, layers 6-9" and texts(page) == first and len(first) == 48
    )


def test_a_saved_chart_names_its_measure_model_and_topics(page):
    tools = page.locator("[data-chart=suppression_doses] .tools button")
    for topic, named in ("", "coffee and San Francisco"), ("coffee", "coffee"):
        choose(page, topic=topic)
        words = list(ElementTree.fromstring(saved(page, tools.first)).itertext())
        assert {"Coherent suppression", "toy, simulated judge", named} <= set(words)
    assert saved(page, tools.last).startswith(b"\x89PNG")


def test_a_saved_table_holds_what_is_on_show_and_never_calls_a_coherent_rate_success(page, run):
    tools = page.locator("[data-table=leaderboard_3] .tools button")
    row = run.leaderboard.filter(goal="suppress").row(0, named=True)
    found = pl.read_csv(io.BytesIO(saved(page, tools.first)))
    assert set(found["series"]) == {"steering", "ablation", "clean"} and "success" not in found
    assert found.select("coherent_success", "low").row(0) == pytest.approx((row["success"], row["low"]), 1e-4)
    cells = views(run.results)["leaderboard_3"].unfiltered()
    assert saved(page, tools.last).decode() == formats.latex(cells)
    assert page.locator(":is(figure, .table):not(:has(.tools button + button))").count() == 0


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler on PATH")
def test_nothing_is_cut_off_on_a4(page, tmp_path):
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    text = subprocess.run(
        ["pdftotext", "-layout", tmp_path / "page.pdf", "-"], capture_output=True, text=True
    ).stdout
    for row in table(page, "leaderboard_0")[:-1]:
        assert re.search(r"\s+".join(map(re.escape, " ".join(row[1:]).split())), text), row
    page.emulate_media(media="print")
    over = page.evaluate(
        """() => {
            document.body.style.width = "182mm";
            const edge = document.body.getBoundingClientRect().right + 1;
            const parts = [...document.querySelectorAll("svg, table")];
            const over = parts.filter(part => part.getBoundingClientRect().right > edge);
            document.body.style.width = "";
            return over.map(part => ({...part.closest("figure, .table").dataset}));
        }"""
    )
    page.emulate_media(media="screen")
    assert over == []


@pytest.mark.parametrize("width", [1280, 768, 390, 320])
def test_every_chart_draws_and_the_page_fits_the_screen(page, run, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.wait_for_function(
        "document.querySelector('[data-chart=doses] svg').width.baseVal.value < innerWidth"
    )
    page.wait_for_timeout(300)
    settled(page)
    for name in run.charts.keys() - {"leaderboard", "suppression_leaderboard"}:  # tables, on the page
        assert page.locator(f"[data-chart={name}] .role-mark path").count() >= 1, name
    legend = page.locator("[data-chart=tradeoff] .role-legend-label").all_text_contents()
    assert sorted(legend) == sorted(run.results.curves["series"].unique())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".scroll").evaluate_all(
        "all => all.every(part => part.scrollWidth <= part.clientWidth)"
    )

    point = points(page, "spans").first  # a touch needn't land on it
    point.evaluate("point => point.scrollIntoView({block: 'center'})")
    box = point.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2 + 14, box["y"] + box["height"] / 2 + 14)
    settled(page)
    assert page.input_value("[name=texts]") == "vector, layers 6-9"

    page.keyboard.press("Escape")
    click(page, points(page, "doses").first, force=True)  # many points share this spot
    assert (
        page.is_visible("[name=nearby]") and page.locator(".explorer .text").first.bounding_box()["y"] < 700
    )
    cut_off = page.locator(".explorer select:visible:not([name=nearby])").evaluate_all(
        """menus => menus.filter(menu => {
            const pen = document.createElement("canvas").getContext("2d");
            pen.font = getComputedStyle(menu).font;
            return pen.measureText(menu.selectedOptions[0].text).width + 24 > menu.clientWidth;
        }).map(menu => menu.name)"""
    )
    assert cut_off == []


def test_the_commands_can_be_copied(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click(".copy")
    page.wait_for_selector(".copy:text('Copied')")
    assert page.evaluate("navigator.clipboard.readText()").startswith(
        "interv sweep --model toy\ninterv report"
    )


def test_with_no_scripts_the_page_says_so_and_keeps_its_tables(opened, run):
    with opened(run.folder / "report.html", scripts=False) as page:
        assert "Scripts are off" in page.inner_text("body") and page.is_visible("h1")
        rows = page.locator("[data-table=leaderboard_3] tbody tr").all_inner_texts()
    cells = [re.sub(r" \[.*\]", "", row).split("\t") for row in rows]
    assert_leaderboard(cells, run.leaderboard.filter(goal="suppress"))
