"""Time and peak memory of whole commands, each in a new process with a cold cache."""

from typing import Any

import polars as pl

from experiments.benchmark.inputs import TOPICS, Setup, command, header, line


def run(setup: Setup) -> None:
    header("Command", "Seconds", "Peak GB", "Seconds with --before", "Peak GB with it")
    model = {"model": setup.model, **setup.placed}
    unjudged = model | {"method": "steering", "topic": TOPICS, "judge": "none", "side_effects": False}
    grid = unjudged | {"method": ["logit-lens", "steering"], "strength": [0.15, 0.25, 0.4, 0.65]}
    steps, requests = setup.size(256), setup.requests(16)
    chat = unjudged | {"model": setup.chat_model, "chat": True, "max_new_tokens": steps}
    chat |= {"prompts": setup.file(requests), "strength": [0.05, 0.1, 0.2]}

    def timing(name: str, words: list[Any], settings: dict[str, Any], status: int = 0) -> None:
        line(name, *command(words, settings, statuses=[status]))

    def compared(name: str, settings: dict[str, Any]) -> None:
        with setup.cold():
            found = command(["sweep"], settings | {"out": (folder := setup.new())})
        rows = pl.read_parquet(folder / "generations.parquet")
        ended = (rows["token_ids"].list.len() < settings["max_new_tokens"]).mean()
        with setup.cold():
            found += command(["sweep"], settings | {"out": setup.new()}, setup.before) if setup.before else ()
        line(f"{name}: {len(rows)} rows, of which {ended:.0%} end early", *found)

    if setup.wants("Starting"):
        timing("`--help`", ["sweep", "--help"], {})
        timing("Refusing an unknown method", ["sweep"], {"method": "stering"}, 2)
        timing(
            "Refusing a layer that the model lacks", ["sweep"], model | {"layer": 999, "out": setup.new()}, 2
        )
    if setup.wants("Default"):
        with setup.cold():
            timing("Default sweep", ["sweep"], default := model | {"out": setup.new()})
            timing("The same again", ["sweep"], default)
    if setup.wants("Grid"):
        for count in (21, 210):
            with setup.cold():
                given = grid | {"max_prompts": setup.size(count), "out": (folder := setup.new())}
                timing(f"16 conditions on {given['max_prompts']} prompts, unjudged", ["sweep"], given)
                if count == 21:
                    timing("Judging that run", ["score", folder], {})
    if setup.wants("Chat"):
        compared(f"Chat sweep of {steps} new tokens, unjudged", chat)
