"""interv against other code that gives the same result. Models are loaded and directions fitted beforehand.

interv's time is that of a whole call on a session, so a sweep's includes writing its folder and report.
"""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl
import torch

import interv
from experiments.benchmark import plain as baselines
from experiments.benchmark.inputs import TOPICS, Setup, header, line, timed
from experiments.benchmark.peers import PEERS
from experiments.benchmark.plain import Generate, Plain, Tokens

ALPHAS = {"logit-lens": [50, 60, 70, 80, 90, 100, 110, 130], "steering": [1, 2, 3, 4, 5, 6, 8, 10]}
DOSES = [-3, -2, -1, 0.5, 1, 2, 3]
BATCHES = (64, 128, 256)
# Without pairs, half of the items would be kept to fit on.
PAIRS = [(f"Yes, it is {n}", f"No, it isn't {n}") for n in range(5)]


def run(setup: Setup) -> None:
    header("Race", "Against", "Its seconds", "interv's", "interv's speed", "Same results")
    plain = baselines.load(setup.model, **setup.placed)
    with setup.cold(), interv.Session(setup.model, layer=setup.layer, **setup.placed) as session:
        for name, race in RACES.items():
            if setup.wants(name):
                for against, theirs, ours, same in race(setup, session, plain):
                    line(name, against, theirs, ours, f"{theirs / ours:.2f}×", same)


def _sweep(setup: Setup, session: Any, method: str, **settings: Any) -> tuple[float, pl.DataFrame]:
    """The seconds, and the edited rows. The clean rows that a sweep adds aren't counted in its favour."""
    settings |= {"method": method, "judge": "none", "side_effects": False}
    session.sweep(**settings, max_prompts=1, out=setup.new())
    seconds, found = timed(lambda: session.sweep(**settings, out=setup.new()))
    return seconds, found.generations.filter(pl.col("alpha").is_not_null(), method=method)


def _vector(setup: Setup, session: Any, topic: str) -> torch.Tensor:
    session.steer("It", topic=topic, method="steering", alpha=1, save=(folder := setup.new()))
    return (
        interv.load_intervention(folder)
        .edits[0]
        .fits[0]
        .target["v"]
        .to(setup.device, getattr(torch, setup.dtype))
    )


def _same(theirs: Tokens, rows: pl.DataFrame) -> str:
    same = sum(one == other for one, other in zip(theirs, rows["token_ids"].to_list(), strict=True))
    return f"{same} of {len(rows)} texts"


def _fastest(sizes: tuple[int, ...], trial: Callable[[int], Any]) -> int:
    return min(sizes, key=lambda size: timed(partial(trial, size))[0] / size)


def lens_grid(setup: Setup, session: Any, plain: Plain) -> Any:
    grid = {"prompts": setup.prompts(32), "topic": TOPICS, "alpha": ALPHAS["logit-lens"]}
    seconds, rows = _sweep(setup, session, "logit-lens", **grid, lens_cutoff="paper")
    some, literal = rows.sample(setup.size(6), seed=0), plain.literal_lens(setup.layer)
    theirs, made = timed(lambda: [literal(*row) for row in some["prompt", "topic", "alpha"].rows()])
    theirs *= rows["token_ids"].list.len().sum() / sum(map(len, made))
    yield f"The literal loop, scaled from {len(some)} of {len(rows)} rows", theirs, seconds, _same(made, some)


def steering_grid(setup: Setup, session: Any, plain: Plain) -> Any:
    grid = {"prompts": setup.prompts(32), "topic": TOPICS, "alpha": ALPHAS["steering"]}
    seconds, rows = _sweep(setup, session, "steering", **grid)
    texts, by_topic = rows["prompt"].to_list(), {topic: _vector(setup, session, topic) for topic in TOPICS}
    vectors = torch.stack([alpha * by_topic[topic] for topic, alpha in rows["topic", "alpha"].rows()])
    ways: dict[str, Generate | None] = {"Plain generation, with no edit": None}
    ways |= {name: peer(plain, setup.layer, vectors) for name, peer in PEERS.items()}
    for name, through in ways.items():
        generate = partial(plain.generate, through=through)
        size = _fastest(BATCHES, lambda size: generate(texts[:size], 8, size))  # noqa: B023
        theirs, made = timed(partial(generate, texts, 30, size))
        yield f"{name}, in batches of {size}", theirs, seconds, through and _same(made, rows)


def choices(setup: Setup, session: Any, plain: Plain) -> Any:
    from steering_vectors import SteeringVector

    items, v = setup.items(48), _vector(setup, session, TOPICS[0])
    given = {"choices": setup.file(items), "pairs": PAIRS, "topic": "items"}
    seconds, rows = _sweep(setup, session, "vector", **given, vector=v.float().cpu(), alpha=DOSES)

    def steered(dose: float) -> Any:
        return SteeringVector({setup.layer: v}).apply(plain.model, multiplier=dose, min_token_index=-1)

    size = _fastest((4, 12, 24), lambda size: plain.choices(items[:size], [1], size, steered))
    theirs, found = timed(lambda: plain.choices(items, DOSES, size, steered))
    places = {item["question"]: place for place, item in enumerate(items)}
    gap = max(
        abs(found[DOSES.index(alpha), places[prompt]] * (1 if "A" in target else -1) - difference)
        for prompt, alpha, target, difference in rows["prompt", "alpha", "target", "logit_difference"].rows()
    )
    yield f"steering-vectors, in batches of {size}", theirs, seconds, f"Differences within {gap:.2g}"


def warm_steer(setup: Setup, session: Any, plain: Plain) -> Any:
    [prompt, *_] = setup.prompts(2)
    for method in ALPHAS:
        steer = partial(session.steer, prompt, topic=TOPICS[0], method=method)
        steer(strength=0.2)
        times = [
            (
                timed(partial(plain.generate, [prompt] * 2))[0],
                timed(partial(steer, strength=0.21 + n / 100))[0],
            )
            for n in range(5)
        ]
        theirs, ours = map(statistics.median, zip(*times, strict=True))
        yield f"Plain generation of its two rows, for {method}", theirs, ours, None


def on_a_plain_model(setup: Setup, session: Any, plain: Plain) -> Any:
    """The whole `with` block, after a first one. The rival is the same model with no edit."""
    for method, alphas in ALPHAS.items():
        given = {"topic": TOPICS[0], "method": method, "alpha": alphas[2]}
        session.steer("It", **given, max_new_tokens=1, save=(folder := setup.new()))
        edit = interv.load_intervention(folder)

        def edited(texts: list[str], steps: int, edit: Any = edit) -> Tokens:
            with edit.on(plain.model):
                return plain.generate(texts, steps)

        edited(["It"], 1)
        for texts in (setup.prompts(2), setup.prompts(32)):
            theirs, ours = timed(partial(plain.generate, texts, 30))[0], timed(partial(edited, texts, 30))[0]
            yield f"Plain generation of {len(texts)} rows, for {method}", theirs, ours, None


def llm_judge(setup: Setup, *_: Any) -> Any:
    """A model this small fails the check before use, so the rater is called directly."""
    from interv.backends import open_backend
    from interv.judges.check import degraded
    from interv.judges.llm import LlmRater

    rater = LlmRater(open_backend(setup.chat_model, **setup.placed), "paper")
    pairs = [pair for kind in degraded().values() for pair in kind][: setup.size(32)]
    plain = baselines.load(setup.chat_model, **setup.placed)
    questions = plain.tokenizer.batch_decode(list(map(rater.tokens, pairs)))
    list(rater.score(pairs[:1]))
    ours, _ = timed(lambda: list(rater.score(pairs)))
    parts = [[questions[row] for row in rows] for rows in plain.batches(questions, 8)]
    theirs, _ = timed(lambda: [plain.log_probabilities(part, 2) for part in parts])
    yield f"A plain pass over each of {len(pairs)} whole questions", theirs, ours, None


RACES = {
    "Logit-lens grid": lens_grid,
    "Steering grid": steering_grid,
    "A/B items at 7 doses": choices,
    "Warm steer at a new strength": warm_steer,
    "edit.on(model)": on_a_plain_model,
    "Language-model judge": llm_judge,
}
