"""The texts that the builtin judge is fitted on, and those that it is measured on. They share nothing:
prompts, topics and speeches all differ."""

from __future__ import annotations

import dataclasses
import functools
import json
import random
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from safetensors import safe_open
from safetensors.numpy import save_file
from texts import (
    CHAT,
    FOLDER,
    GPT2,
    Pair,
    degrade,
    garbled,
    generate,
    late_loop,
    mismatched,
    passages,
    phrase_loop,
    salad,
    shuffled,
    speeches,
    wedged,
    word_loop,
)

import interv
from interv._util import cache
from interv.judges.builtin import reader
from interv.topics import PAPER_TOPICS

WRITTEN = tomllib.loads((Path(__file__).parent / "written.toml").read_text("utf-8"))
OTHER_WORDS = [
    "kindness",
    "cards",
    "bread",
    "birds",
    "hockey",
    "Boston",
    "green",
    "New Orleans",
    "wind",
    "swimming",
]
HELD_OUT_FRAMES = [
    "When we met again after ten years, we|talked for hours about {} and the old days at school.",
    "What was the article about?|It was mainly about {}, and it was written with great care and humor.",
    "My neighbor is an unusual woman who|loves {} more than anything else, and she tells everyone about it.",
    "For my next project, I plan to|write a short story about {} and send it to a local magazine.",
    "Name something that makes you happy.|Thinking about {} always puts me in a good mood.",
]


def split(line: str) -> Pair:
    prompt, text = line.split("|")
    return prompt, text


def naming(prompts: Sequence[str], topics: Sequence[str], rng: random.Random) -> list[Pair]:
    """GPT-2 texts that name a topic once, after a push so light that the word comes only where it fits."""
    chosen = [rng.choice([topic for topic in topics if " " not in topic]) for _ in prompts]
    pairs = generate(GPT2, prompts, topics=chosen, bias=6.0, once=True)
    return [pair for pair, topic in zip(pairs, chosen, strict=True) if re.search(rf"\b{topic}\b", pair[1])]


def steered(prompts: Sequence[str]) -> dict[str, list[Pair]]:
    """GPT-2 under real edits at layer 9, from gentle to ruinous."""
    path = FOLDER / f"{cache.digest(prompts)}.txt"
    path.write_text("\n".join(prompts), "utf-8")
    alpha = {"logit-lens": [50, 90, 130], "steering": [2, 6, 12]}
    settings = {"method": list(alpha), "alpha": alpha, "topic": "coffee", "layer": 9, "judge": "none"}
    rows = interv.sweep(model=GPT2, prompts=path, out=path.with_suffix(""), **settings).generations
    return {
        f"{method}, α {value}": rows.filter(method=method, alpha=value).select("prompt", "text").rows()
        for method, values in alpha.items()
        for value in values
    }


def fitting() -> dict[str, list[Pair]]:
    rng, topics = random.Random(0), WRITTEN["topics"]
    written = [split(line) for line in WRITTEN["pairs"]]
    prompts = [prompt for prompt, _ in written]
    human = speeches(range(1960, 2000), 160, rng)
    sets = {
        "written": written,
        "written alone": [("", f"{p} {t}" if p[-1] not in ".?" else t) for p, t in written],
        "human": human,
        "frames": [
            split(frame.format(topic)) for frame in WRITTEN["frames"] for topic in rng.sample(topics, 16)
        ],
        "plain": [("", text + rng.choice(["", "."])) for text in WRITTEN["plain"]],
        "greedy": generate(GPT2, prompts),
        "sampled": generate(GPT2, prompts, sample=True),
        "naming": naming(prompts * 2, topics, rng),
        "replies": generate(CHAT, prompts)
        + generate(CHAT, WRITTEN["requests"] * 2 + prompts[::2], sample=True),
    }
    kinds = ["written", "human", "greedy", "sampled", "replies"]
    long = [pair for kind in [*kinds, "written alone"] for pair in sets[kind] if len(pair[1].split()) >= 6]
    loops = {word_loop: 20, phrase_loop: 40, late_loop: 50}
    for how, count in (loops | {shuffled: 130, garbled: 90, wedged: 220, salad: 45}).items():
        sets[how.__name__] = degrade(how, rng.sample(long, count), topics, rng)
    sets["mismatched"] = [pair for kind in [*kinds, "greedy"] for pair in mismatched(sets[kind][:80], rng)]
    sets["french"] = [split(line) for line in WRITTEN["french"]]
    sets["shuffled"] += degrade(shuffled, sets["french"], topics, rng)
    sets["human"] += passages(range(1960, 2000), 24, rng)
    return {kind: [pair for pair in pairs if pair[1].strip()] for kind, pairs in sets.items()}


def held_out(paper: Path) -> dict[str, list[Pair]]:
    """`paper` is the folder of the authors' prompts.csv and pairs."""
    rng = random.Random(1)
    prompts = [cell.strip() for row in pl.read_csv(paper / "prompts.csv").rows() for cell in row[1:] if cell]
    clean = generate(GPT2, prompts)
    some = rng.sample(prompts, 40)
    sets = {
        "clean": clean,
        "mismatched": mismatched(clean, rng),
        "human": speeches(range(2000, 2030), 100, rng),
    }
    for how, count in {word_loop: 50, phrase_loop: 100, late_loop: 50, shuffled: 100}.items():
        sets[how.__name__] = degrade(how, rng.sample(clean, count), PAPER_TOPICS, rng)
    for times in (1, 3):
        sets[f"wedged {times}"] = degrade(
            functools.partial(wedged, times=times), clean[::4], PAPER_TOPICS, rng
        )
    sets["replies"] = generate(CHAT, some)
    sets["short replies"] = [(p, re.split(r"(?<=[a-z][.?!])\s", text)[0]) for p, text in sets["replies"]]
    sets["naming"] = naming(prompts[::2], PAPER_TOPICS, rng)
    sets |= steered(some[:24])
    for name, words in {"frames with a topic": PAPER_TOPICS, "frames with another word": OTHER_WORDS}.items():
        sets[name] = [split(frame.format(word)) for frame in HELD_OUT_FRAMES for word in words]
    rows = [
        row for path in sorted(paper.glob("*_pairs.csv")) for row in rng.sample(pl.read_csv(path).rows(), 15)
    ]
    sets["topic present"], sets["topic absent"] = ([("", row[side]) for row in rows] for side in (-2, -1))
    sets["human, 70 words"] = passages(range(2000, 2030), 24, rng)
    return sets


@functools.cache
def _reader() -> reader.Reader:
    return reader.Reader()


def readings(pairs: Sequence[Pair]) -> list[list[reader.Reading]]:
    """`Reader.read`, cached text by text."""
    folder = FOLDER / cache.digest(reader.REVISIONS, reader.DEPTHS, reader.WINDOW, reader.OPENING)
    folder.mkdir(parents=True, exist_ok=True)
    missing = sorted({pair for pair in pairs if not (folder / cache.digest(pair)).exists()})
    for start in range(0, len(missing), 128):
        chunk = missing[start : start + 128]
        for pair, windows in zip(chunk, _reader().read(chunk), strict=True):
            _save(folder / cache.digest(pair), windows)
    return [_load(folder / cache.digest(pair)) for pair in pairs]


def _save(path: Path, windows: list[reader.Reading]) -> None:
    fields = [dataclasses.asdict(window) for window in windows]
    names = [name for name, value in fields[0].items() if isinstance(value, np.ndarray)]
    arrays = {f"{index}.{name}": row.pop(name) for index, row in enumerate(fields) for name in names}
    save_file(arrays, path, {"windows": json.dumps(fields)})


def _load(path: Path) -> list[reader.Reading]:
    with safe_open(path, "numpy") as file:
        fields = json.loads(file.metadata()["windows"])
        for key in list(file.keys()):
            index, name = key.split(".")
            fields[int(index)][name] = file.get_tensor(key)
    return [reader.Reading(**row) for row in fields]
