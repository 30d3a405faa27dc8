"""Reading the rendered page, and working its controls."""

import json
from pathlib import Path

POINTS = ".role-mark.mark-symbol path"


def settled(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    page.wait_for_selector("body[aria-busy=false]")


def choose(page, **menus):
    for name, value in menus.items():
        page.select_option(f"article:visible [name={name}]", value)
        settled(page)


def click(page, target, **options):
    target.click(**options)
    settled(page)


def points(page, chart):
    return page.locator(f"[data-chart={chart}] {POINTS}")


def plotted(page, chart):
    return points(page, chart).evaluate_all("points => points.map(point => point.__data__.datum)")


def table(page, name):
    """Each row's cells, without the bar or the method's explanation."""
    return page.locator(f"[data-table={name}] tbody tr").evaluate_all(
        """rows => rows.map(row => [...row.querySelectorAll("th, td:not(.plot)")].map(cell =>
            [...cell.childNodes].filter(part => !part.matches?.(".meaning, .tag"))
                .map(part => part.textContent).join("")
        ))"""
    )


def texts(page):
    """Every pair in the open panel: its prompt, topic, clean and edited texts, and verdict."""
    return page.locator("article:visible .explorer").evaluate(
        """panel => {
            const more = panel.querySelector(".more");
            while (!panel.hidden && !more.hidden) more.click();
            return [...panel.querySelectorAll(".pair")].map(pair => [
                pair.querySelector(".prompt").textContent,
                ...[...pair.querySelectorAll(".topic span, .text, .verdict")].map(part => part.textContent),
            ]);
        }"""
    )


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_bytes()


def everything_on_show(page, within="article:visible"):
    """Each chart's points and each table's rows by name, with the texts that a click on each opens."""
    return json.loads(page.locator(within).evaluate(Path(__file__).with_suffix(".js").read_text()))
