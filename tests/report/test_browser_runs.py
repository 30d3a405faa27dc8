"""What only some kinds of run say or do in a real browser. test_every_run.py checks their figures."""

import re
from dataclasses import replace

import pytest

from interv.run import Run, write_report
from tests.analysis.simulate import Ladder, smooth, stored
from tests.report import runs
from tests.report.hostile import MARKUP, TOPICS, hostile
from tests.report.reading import choose, click, plotted, points, saved, texts

pytestmark = pytest.mark.slow
SMALL = [smooth("probe", 0.3, 0.3), Ladder("prompting", [0.5], [0])]


def everything_said(page):
    """With the texts open, and with what tooltips say."""
    click(page, page.locator(".read"))
    return page.evaluate(
        """() => {
            document.querySelectorAll("details").forEach(part => (part.open = true));
            const labels = [...document.querySelectorAll("[role=button]")].map(point => point.ariaLabel);
            return [document.body.innerText, ...labels].join(" ").toLowerCase();
        }"""
    )


def test_a_behaviours_page_never_speaks_of_a_topic(opened, tmp_path):
    with opened(Run(runs.behaviours(tmp_path)).report()) as page:
        said = everything_said(page)
    assert not re.search("topic|br(ings?|ought) up", said.replace("{topic}", ""))
    assert "behaviours cheerful and formal" in said and "own examples is 0.93" in said


def test_an_ab_page_opens_with_a_flipped_item_and_the_verdict_on_letters(opened, tmp_path):
    with opened(Run(runs.choices(tmp_path)).report()) as page:
        clean, edited = (
            float(text.split()[-1][:-1]) for text in page.locator(".opening .text").all_inner_texts()
        )
        assert clean < 0.5 <= edited
        page.set_viewport_size({"width": 390, "height": 800})
        verdict = page.locator(".lead", has_text="whichever letter it has").bounding_box()
        assert verdict["y"] + verdict["height"] < 800
        assert not re.search("topic|coheren|judge|brings up", everything_said(page))


def test_an_unfinished_run_with_no_judge_opens_the_texts_of_a_dose(opened, tmp_path):
    whole = stored(SMALL, tmp_path, judged=False)
    run = Run(replace(whole, generations=whole.generations.sample(fraction=0.7, seed=0)))
    with opened(run.report()) as page:
        assert "Incomplete run" in page.inner_text(".about") and "No judge" in page.inner_text(".terms")
        click(page, page.locator("[data-table=curves] tr", has_text="strength 0.33"))
        rows = run.generations.filter(strength=0.33)
        assert sorted(pair[-1] for pair in texts(page)) == sorted(rows["text"].str.strip_chars())
        assert f"{rows.height} texts, {rows['success'].sum()} (" in page.text_content(".explorer .caption")
        assert page.locator(".verdict").count() == 0


def test_markup_in_prompts_topics_and_generations_stays_text(opened, tmp_path):
    with opened(Run(hostile(tmp_path)).report()) as page:
        assert page.locator("[data-chart=topics] .role-mark.mark-rect path").count() == 3 * len(TOPICS)
        click(page, page.locator(".read"))
        for topic in TOPICS:
            choose(page, topic=topic)
            assert {point["topic"] for point in plotted(page, "success")} == {topic}
            assert topic in page.locator(".explorer mark").all_text_contents()
        points(page, "success").last.hover(force=True)
        for place in ("h1", ".notes", ".skipped", "pre", ".explorer .prompt", ".explorer .text", ".examples"):
            assert MARKUP in page.locator(place).first.text_content(), place
        assert b"\"'@</script>" in saved(page, page.locator("[data-table=leaderboard_0] .tools button").first)
        assert page.locator("img, b:text('bold')").count() == 0
        assert page.evaluate("window.hacked") is None


def test_a_runs_menus_reach_neither_another_runs_tab_nor_the_comparisons_files(opened, tmp_path):
    made = [Run(run) for run in (*runs.rivals(), stored(SMALL, model="unjudged", judged=False))]
    with opened(write_report(made, out=tmp_path / "all.html")) as page:
        assert "one and two may be compared" in page.inner_text(".notes")
        choose(page, topic="coffee")
        names = []
        for where in "#comparison [data-table=comparison_0]", "article:visible [data-table=leaderboard_0]":
            with page.expect_download() as download:
                page.locator(f"{where} .tools button").first.click()
            names.append(download.value.suggested_filename)
        assert names == ["comparison.csv", "one-leaderboard-coffee.csv"]
        click(page, page.locator(".tabs button").last)
        assert "On unjudged" in page.text_content("article:visible .finding")
        assert page.input_value("article:visible [name=topic]") == ""
        assert page.locator("article:visible :is(.leaderboard, [data-chart=tradeoff])").count() == 0


def test_no_file_saved_from_the_page_holds_an_absolute_path(opened, tmp_path):
    with opened(Run(runs.under_a_folder(tmp_path, "tiny")).report()) as page:
        page.evaluate("document.querySelectorAll('details').forEach(part => (part.open = true))")
        buttons = page.locator(".tools button:visible", has_text=re.compile("SVG|CSV|LaTeX")).all()
        files = []
        for button in buttons:
            files.append(saved(page, button).decode())
            page.wait_for_timeout(120)  # Chromium drops downloads that come ten to a second
    assert any("wide/sae" in text for text in files) and not any("privatefolder" in text for text in files)
