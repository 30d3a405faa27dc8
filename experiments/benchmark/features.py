"""Each feature on a small and a large input, through each interface that it has.

The command starts a process, and the function loads the model. Both begin with a cold cache, and so does
NDIF, whose server holds the model. The session has its model, judge and fits from an earlier call.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import polars as pl

import interv
from experiments.benchmark import plain as baselines
from experiments.benchmark.inputs import TOPICS, Setup, command, header, line, timed
from experiments.benchmark.races import DOSES
from interv.topics import PAPER_TOPICS
from tests.analysis import simulate


@dataclass(frozen=True)
class Case:
    name: str
    call: str  # the function's name
    settings: dict[str, Any]
    against: str
    baseline: Callable[[], Any]
    words: list[Any] = field(default_factory=list)  # the arguments that have no name
    out: str | None = ""  # the suffix of what it writes


def run(setup: Setup) -> None:
    header("Feature", "Command", "Function", "Session", "NDIF", "Baseline", "Which is")
    for large in (False, True):
        for case in _cases(setup, large):
            if setup.wants(case.name):
                seconds = [way(setup, case) for way in (_command, _function, _session, _ndif)]
                line(case.name, *seconds, timed(case.baseline)[0], case.against)


def _cases(setup: Setup, large: bool) -> Iterator[Case]:
    plain, chat = (baselines.load(name, **setup.placed) for name in (setup.model, setup.chat_model))
    model = {"model": setup.model, "layer": setup.layer}
    edit = model | {"method": "steering", "topic": TOPICS[0]}
    sweep = edit | {"judge": "none", "side_effects": False}
    few, doses = setup.prompts(24 if large else 2), [0.2, 0.3, 0.4, 0.6, 0.8, 1.0, 1.3][: 7 if large else 1]

    def generating(name: str, call: str, settings: dict[str, Any], texts: list[str], **more: Any) -> Case:
        return Case(
            name, call, settings, f"Generating {len(texts)} texts", partial(plain.generate, texts), **more
        )

    given = sweep | {"prompts": setup.file(few), "strength": doses}
    yield generating(f"Sweep, {len(few) * (len(doses) + 1)} rows", "sweep", given, few * (len(doses) + 1))

    requests, steps = setup.requests(8 if large else 2), setup.size(256 if large else 32)
    given = sweep | {"model": setup.chat_model, "layer": None, "chat": True, "max_new_tokens": steps}
    given |= {"prompts": setup.file(requests), "strength": 0.1}
    generate = partial(chat.generate, chat.chat(requests * 2), steps)
    name = f"Chat sweep, {2 * len(requests)} rows of {steps} tokens"
    yield Case(name, "sweep", given, "Generating them", generate)

    follow_ups, steps = ["Tell me more.", "Why is that?"][: 2 if large else 1], setup.size(32 if large else 8)
    given = given | {"follow_up": follow_ups, "max_new_tokens": steps}
    name = f"Conversations, {2 * len(requests)} of {len(follow_ups) + 1} replies"
    talking = partial(chat.converse, requests * 2, follow_ups, steps)
    yield Case(name, "sweep", given, "Generating each round from its whole history", talking)

    pairs = setup.replies(40 if large else 6)
    fitting = sweep | {"layer": None, "alpha": 1.0, "max_prompts": 2, "max_new_tokens": 8}
    given = fitting | {"method": "distill", "pairs": setup.file([list(pair[1:]) for pair in pairs])}
    training = partial(plain.train, [positive for _, positive, _ in pairs])
    yield Case(f"Distill, {len(pairs)} pairs", "sweep", given, "30 steps of training", training)

    given = fitting | {"method": "distill-linear", "model": setup.chat_model, "chat": True, "topic": "pirate"}
    rows = [dict(zip(("prompt", "positive", "negative"), pair, strict=True)) for pair in pairs]
    texts = [asked + pair[1] for asked, pair in zip(chat.chat([p[0] for p in pairs]), pairs, strict=True)]
    reading = partial(chat.log_probabilities, texts * 2, 1)
    name = f"Distill-linear, {len(pairs)} pairs"
    yield Case(name, "sweep", given | {"pairs": setup.file(rows)}, "Two passes over each reply", reading)

    items = setup.items(48 if large else 4)
    given = sweep | {"choices": setup.file(items), "topic": "items", "alpha": DOSES}
    scoring = partial(plain.choices, items[::2], [0, *DOSES])
    yield Case(f"A/B, {len(items) // 2} items at 7 doses", "sweep", given, "A pass for each dose", scoring)

    question = setup.file([{"prompt": "The sky is", "answer": "blue"}])
    given = sweep | {"side_effects": True, "unrelated": setup.file(few), "questions": question}
    given |= {"max_prompts": 1, "strength": doses}
    name, kl = f"KL, {len(few)} texts at {len(doses)} doses", partial(plain.divergences, few, len(doses))
    yield Case(name, "sweep", given, "Generating, and a pass for each dose", kl)

    prompts = setup.prompts(96 if large else 4)
    texts = plain.tokenizer.batch_decode(plain.generate(prompts), skip_special_tokens=True)
    pl.DataFrame({"prompt": prompts, "text": texts}).write_parquet(path := setup.new(".parquet"))
    yield generating(f"Judging, {len(prompts)} texts", "score", {}, prompts, words=[path], out=".parquet")

    prompts = few if large else few[:1]
    given = model | {"topic": TOPICS[0], "strength": 0.3}
    yield generating(
        f"Steer, {2 * len(prompts)} rows", "steer", given, prompts * 2, words=[prompts], out=None
    )

    text, layers = " ".join(few), list(range(setup.layer + 1)) if large else [setup.layer]
    name = f"Explain, {len(plain.tokenizer.encode(text))} tokens at {len(layers)} layers"
    lens = partial(plain.lens, text, layers)
    yield Case(name, "explain", model | {"layer": layers}, "A pass, and x·D", lens, [text], None)

    watched = [reply for _, _, reply in setup.replies(64 if large else 2, least=2)]
    given, projecting = edit | {"column": "prompt"}, partial(plain.projections, watched, setup.layer)
    pl.DataFrame({"prompt": watched}).write_csv(path := setup.new(".csv"))
    yield Case(
        f"Monitor, {len(watched)} texts", "monitor", given, "A pass, and x·v", projecting, [path], ".csv"
    )

    prompts = setup.prompts(24 if large else 8, least=8)
    given = edit | {"method": "logit-lens", "prompts": setup.file(prompts), "strength": [0.22, 0.33, 0.5]}
    given |= {"schedule": ["until-hit", "ramp"] if large else "until-hit"}
    grid = prompts * (7 if large else 4)
    yield generating(f"Tune, a grid of {len(grid)} rows", "tune", given, grid)

    given = edit | {"prompts": setup.file(few), "strength": 0.4}
    yield generating(f"Export, scored on {2 * len(few)} rows", "export", given, few * 2, out=".gguf")

    tokens = setup.size(4096 if large else 512, least=256)
    sampling = partial(plain.generate, ["\n"] * (tokens // 64), 64)
    name = f"Train a tuned lens, {tokens:,} tokens"
    yield Case(name, "train_tuned_lens", model | {"tokens": tokens}, "Generating its text", sampling)

    folder, size = setup.new(), setup.size(200 if large else 8)
    rows = simulate.stored(
        simulate.typical(range(3 if large else 1)), folder, topics=PAPER_TOPICS, prompts=size
    )
    name = f"Report, {len(rows.generations):,} simulated rows"
    summing = partial(_summed, simulate.save(rows))
    yield Case(name, "write_report", {}, "Reading them, and each cell's means", summing, [folder], ".html")


def _summed(folder: Any) -> pl.DataFrame:
    rows = pl.read_parquet(f"{folder}/generations.parquet")
    return rows.group_by("method", "topic", "layer", "strength").agg(pl.col("success", "coherence").mean())


def _settings(setup: Setup, case: Case) -> dict[str, Any]:
    placed = setup.placed if "model" in case.settings else {}
    return case.settings | placed | ({} if case.out is None else {"out": setup.new(case.out)})


def _command(setup: Setup, case: Case) -> float:
    name = {"train_tuned_lens": ["train", "tuned-lens"], "write_report": ["report"]}.get(
        case.call, [case.call]
    )
    words = [word for given in case.words for word in (given if isinstance(given, list) else [given])]
    with setup.cold():
        # `tune` ends with 1 where nothing beats the clean model, having done all of its work.
        return command(name + words, _settings(setup, case), statuses=(0, int(case.call == "tune")))[0]


def _function(setup: Setup, case: Case, **changes: Any) -> float:
    settings = {
        name: value for name, value in (_settings(setup, case) | changes).items() if value is not None
    }
    with setup.cold():
        return timed(partial(getattr(interv, case.call), *case.words, **settings))[0]


def _session(setup: Setup, case: Case) -> float | None:
    if not hasattr(interv.Session, case.call):
        return None
    with setup.cold(), interv.Session(case.settings["model"], **setup.placed) as session:
        # Other texts, so that the judge has rated none of the timed ones.
        early = {} if case.call in ("explain", "monitor") else {"max_new_tokens": 2}
        getattr(session, case.call)(*case.words, **_settings(setup, case) | early)
        return timed(partial(getattr(session, case.call), *case.words, **_settings(setup, case)))[0]


def _ndif(setup: Setup, case: Case) -> float | None:
    if not setup.ndif or "model" not in case.settings or case.call == "train_tuned_lens":
        return None
    with setup.cold():
        interv.explain("It is", remote=case.settings["model"])  # so that the server has loaded it
    return _function(setup, case, remote=case.settings["model"], model=None, device=None, dtype=None)
