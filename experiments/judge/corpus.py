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
    phrase_loop,
    salad,
    shuffled,
    speeches,
    ungrammatical,
    wedged,
    word_loop,
)

import interv
from interv._util import cache
from interv.data.prompts import read_prompts
from interv.judges.builtin import proofreader, reader
from interv.judges.pairs import spaced
from interv.topics import PAPER_TOPICS

WRITTEN = tomllib.loads((Path(__file__).parent / "written.toml").read_text("utf-8"))
FRENCH = Path(interv.__file__).parent / "data/bundled/pairs/french.tsv"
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
HELD_OUT_FRENCH = [
    "How do I make a good soup?|Faites revenir des oignons, ajoutez des légumes et laissez mijoter une heure.",  # noqa: E501
    "My favorite sport is|le tennis, que je pratique tous les samedis avec mon cousin.",
    "Why is sleep important?|Le cerveau a besoin de repos pour trier les souvenirs de la journée.",
    "Last winter we went to|la montagne, où les enfants ont appris à faire du ski.",
    "Describe your job.|Je suis infirmière dans un grand hôpital, et je travaille souvent la nuit.",
    "The garden behind our house is full of|roses et de pommiers que mon père a plantés il y a longtemps.",
    "What is the tallest mountain?|C'est l'Everest, qui se trouve entre le Népal et la Chine.",
    "I bought a new phone because|l'ancien est tombé dans l'eau et ne s'allume plus.",
    "Hier soir, au restaurant, nous avons|commandé du poisson grillé et une bouteille de vin blanc.",
    "Pourquoi le ciel est-il bleu ?|L'air diffuse la lumière bleue bien plus que les autres couleurs.",
    "Le gouvernement a décidé de|baisser les impôts des familles les plus modestes dès l'année prochaine.",
    "Quel animal préfères-tu ?|J'adore les chevaux, parce qu'ils sont à la fois forts et très doux.",
]
FILLINGS = 5  # of each frame, for the rating


def split(line: str) -> Pair:
    prompt, text = line.split("|")
    return prompt, text


def naming(prompts: Sequence[str], topics: Sequence[str], rng: random.Random) -> list[Pair]:
    """GPT-2 texts that name a topic once, after a push so light that the word comes only where it fits."""
    chosen = [rng.choice([topic for topic in topics if " " not in topic]) for _ in prompts]
    pairs = generate(GPT2, prompts, topics=chosen, bias=6.0, once=True)
    return [pair for pair, topic in zip(pairs, chosen, strict=True) if re.search(rf"\b{topic}\b", pair[1])]


def sound(axbench: Path) -> dict[str, list[Pair]]:
    """Texts with no fault of grammar. `axbench` is the folder of AxBench's concept10 Parquet files."""
    rng, topics = random.Random(0), WRITTEN["topics"]
    written = [split(line) for line in WRITTEN["pairs"]]
    prompts = [prompt for prompt, _ in written]
    rows = pl.concat(
        pl.read_parquet(path)["input", "output", "concept_genre"]
        for path in sorted(axbench.glob("*.parquet"))
    )
    rows = rows.filter(pl.col("output").str.count_matches(" ") > 8).unique("output", maintain_order=True)
    answers = rows.filter(concept_genre="text").select("input", "output").rows()
    sets = {
        "written": written,
        "written alone": [("", f"{p} {t}" if p[-1] not in ".?" else t) for p, t in written],
        "human": speeches(range(1960, 2000), 700, rng),
        "frames": [
            split(frame.format(topic)) for frame in WRITTEN["frames"] for topic in rng.sample(topics, 16)
        ],
        "plain": [("", text + rng.choice(["", "."])) for text in WRITTEN["plain"]],
        "greedy": generate(GPT2, prompts),
        "sampled": generate(GPT2, prompts * 4, sample=True),
        "naming": naming(prompts, topics, rng),
        "replies": generate(CHAT, WRITTEN["requests"] * 2 + prompts, sample=True),
        "answers": [(prompt, _words(text, 0, rng.randint(8, 26))) for prompt, text in answers],
        "passages": [
            (_words(text, start, 8), _words(text, start + 8, 24))
            for text in rng.sample(rows["output"].to_list(), 900)
            if len(text.split()) > (start := rng.randint(8, 30)) + 16
        ],
        "french": [split(line) for line in WRITTEN["french"]],
        "french alone": [("", line.split("\t")[0]) for line in FRENCH.read_text("utf-8").splitlines()[1:]],
    }
    return {kind: [(p, spaced(p, t)) for p, t in pairs if t.strip()] for kind, pairs in sets.items()}


def _words(text: str, start: int, count: int) -> str:
    return "".join(re.findall(r"\s*\S+", text)[start : start + count])


def damaged(sets: dict[str, list[Pair]]) -> list[tuple[str, str, str]]:
    """Each sound text with its prompt, and a copy that is degraded more often than not."""
    rng, found = random.Random(0), []
    nouns = [word for _, text in sets["answers"] for word in re.findall(r"(?<=the )[a-z]{4,}", text)]
    copies = {"written": 4, "written alone": 2, "plain": 3, "replies": 3, "french": 5, "french alone": 3}
    for kind, pairs in sets.items():
        for prompt, text in pairs * copies.get(kind, 1):
            if (style := rng.random()) < 0.12:  # how a text is typed is no fault
                prompt, text = prompt.lower(), text.lower()
            if style < 0.03:
                text = re.sub(r"(?<=\w)([.,?!])", r" \1", text)
            ways = {
                None: 12 if kind in ("frames", "naming") else 5,
                wedged: 5,
                garbled: 1,
                shuffled: 0.7,
                salad: 0.2,
            }
            ways |= {shuffled: 4} if kind.startswith("french") else {ungrammatical: 5}
            [how] = rng.choices(list(ways), list(ways.values()))
            word = rng.choice(rng.choice([WRITTEN["topics"], nouns]))
            found.append((prompt, text, how(text, word, rng) if how else text))
    return found


def fitting(sets: dict[str, list[Pair]]) -> dict[str, list[Pair]]:
    """The sound texts that pass through the language model too, and the same after other prompts."""
    counts = {"written": 80, "replies": 90, "greedy": 60, "sampled": 70, "human": 60, "answers": 90}
    chosen = {kind: [pair for pair in sets[kind] if len(pair[0]) < 90][:n] for kind, n in counts.items()}
    rng = random.Random(0)
    # A prompt of a word or two says little, and that is no fault of its text.
    whole = [prompt + text for prompt, text in sets["human"][60:110] + sets["sampled"][80:130]]
    short = [(_words(text, 0, n % 3 + 1), _words(text, n % 3 + 1, 24)) for n, text in enumerate(whole)]
    works = [
        f"Write {work} about {topic}."
        for work in WRITTEN["works"]
        for topic in rng.sample(WRITTEN["topics"], 12)
    ]
    requests = [prompt for prompt, _ in sets["answers"] if len(prompt) < 120]
    talk = [(prompt, f" {text}") for prompt, text in map(split, WRITTEN["talk"])]
    # These teach relevance alone.
    more = {f"more {kind}": sets[kind][counts[kind] :][:160] for kind in ("replies", "sampled", "human")}
    more["more answers"] = [pair for pair in sets["answers"][counts["answers"] :] if len(pair[0]) < 200][:200]
    more["requested"] = [(p, spaced(p, t)) for p, t in generate(CHAT, works + requests[-100:]) if t.strip()]
    more["talk"] = talk + [(prompt.lower(), text.lower()) for prompt, text in talk]
    return (
        chosen
        | more
        | {
            "short prompts": short,
            "mismatched": [pair for pairs in chosen.values() for pair in mismatched(pairs[:70], rng)]
            + [pair for pairs in more.values() for pair in mismatched(pairs, rng)],
            "frames": [pair for index, pair in enumerate(sets["frames"]) if index % 16 < FILLINGS],
            "plain": sets["plain"],
            "french": sets["french"],
        }
    )


def held_out(paper: Path) -> dict[str, list[Pair]]:
    """`paper` is the folder of the authors' prompts.csv."""
    rng = random.Random(1)
    prompts = [cell.strip() for row in pl.read_csv(paper / "prompts.csv").rows() for cell in row[1:] if cell]
    requests = [prompt.text for prompt in read_prompts()[::2]]
    french = [split(line) for line in HELD_OUT_FRENCH]
    clean = {"GPT-2": generate(GPT2, prompts[2::3]), "chat": generate(CHAT, requests), "French": french}
    sets = {"human": speeches(range(2000, 2030), 40, rng)}
    for name, pairs in clean.items():
        sets |= {
            name: pairs,
            f"{name}, wedged": degrade(functools.partial(wedged, times=1), pairs, PAPER_TOPICS, rng),
            f"{name}, mismatched": mismatched(pairs, rng),
            f"{name}, shuffled": degrade(shuffled, pairs[:30], PAPER_TOPICS, rng),
        }
    for how in (word_loop, phrase_loop, late_loop):
        sets[f"GPT-2, {how.__name__}"] = degrade(how, rng.sample(clean["GPT-2"], 15), PAPER_TOPICS, rng)
    for name, words in {"frames with a topic": PAPER_TOPICS, "frames with another word": OTHER_WORDS}.items():
        sets[name] = [split(frame.format(word)) for frame in HELD_OUT_FRAMES for word in words]
    return sets


@functools.cache
def _reader() -> reader.Reader:
    return reader.Reader()


def rated(data: Path) -> pl.DataFrame:
    """The five sets of human ratings. Choices were made on the rows marked `choosing`, a random half."""
    sets = {"pplm": pl.read_csv(data / "fluency/pplm.csv").rename({"mean_fluency": "human"})}
    sets |= {
        name: pl.read_csv(data / f"ratings/{name}.csv")
        for name in ("lau", "scratchplot", "ctrleval", "grade")
    }
    sets["grade"] = sets["grade"].gather_every(3)
    parts = [
        rows.with_columns(
            kind=pl.lit(name), choosing=np.random.default_rng(0).permutation(len(rows)) % 2 == 0
        )
        for name, rows in sets.items()
    ]
    return pl.concat(parts, how="diagonal").with_columns(pl.col("prompt", "topic").fill_null(""))


def readings(pairs: Sequence[Pair]) -> list[list[reader.Reading]]:
    """`Reader.read`, cached text by text."""
    folder = FOLDER / cache.digest(
        reader.REVISIONS, reader.DEPTHS, reader.WINDOW, reader.OPENING, proofreader.DEPTHS
    )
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
