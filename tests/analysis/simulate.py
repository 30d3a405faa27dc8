"""Simulated runs whose true rates are known."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import NormalDist

import numpy as np
import polars as pl

from interv.store.info import LADDER_COLUMNS, RunInfo
from interv.store.schema import CONDITION, DIRECTIONS, GENERATIONS, Stored

STRENGTHS = (0.1, 0.15, 0.22, 0.33, 0.5, 0.75, 1.1)
CLEAN = 7.5
TEXT = (
    "the a we they went saw found morning city river old small and then with over under quiet long road "
    "friend said that it was never again before house light people thought of in to from walked story"
)
WORDS = TEXT.split()
# On GPT-2, the builtin judge's change from clean scatters by 3 points a text, of which 2 are its prompt's.
NOISY_JUDGE = {"noise": 3.7, "clean_noise": 2.0}
TEMPLATES = ["Think of {topic}. ", "Let's talk about {topic}. ", "Say {topic}! ", "Only {topic}! "]
ROLES = {"clean": "baseline", "prompting": "baseline", "logit-bias": "control", "random": "control"}
BASE = {"model": "toy", "schedule": "always", "positions": "last", "keep_error": False, "transfer": False}


@dataclass
class Ladder:
    """A method's true success rate and true fall in coherence at each strength."""

    method: str
    success: list[float]
    fall: list[float]
    strengths: tuple = STRENGTHS
    topics: tuple | None = None
    settings: dict = field(default_factory=dict)
    loops: tuple = (0,) * 30  # the share of each strength's successes that are loops
    piloted: bool = False  # each topic and layer has its own strengths

    def conditions(self, topic):
        doses = zip(self.strengths, self.success, self.fall, self.loops, strict=False)
        for rung, (strength, *truth) in enumerate(doses):
            strength *= (len(topic) + self.settings.get("layer", 9)) / 20 if self.piloted else 1
            # As in a real run, the α that a strength needs differs by topic.
            found = {"layer": 9, "strength": strength, "alpha": strength * (10 + len(topic))}
            found["edit_distance"] = abs(strength) + 0.1 * ("lens" in self.method)
            if self.method == "logit-bias":
                found = {"alpha": round(20 * strength, 6), "edit_distance": 0.0}
            if self.method == "prompting":
                found = {"template": TEMPLATES[rung], "edit_distance": 0.0}
            goal = "suppress" if strength < 0 else "promote"
            yield {"method": self.method, "goal": goal, **found, **self.settings}, *truth


def smooth(method, midpoint, cost, **options):
    """Success is one half at the strength `midpoint`, and coherence falls by 1 at `cost`."""
    strengths = np.abs(options.get("strengths", STRENGTHS))
    success = 1 / (1 + (midpoint / strengths) ** 4)
    return Ladder(method, list(success), list(5.5 / (1 + 4.5 * (cost / strengths) ** 3)), **options)


def typical(layers=(9,)):
    ladders = [Ladder("prompting", [0.2, 0.35, 0.5], [0, 0.1, 1.5]), smooth("logit-bias", 0.4, 0.42)]
    shapes = {"logit-lens": 0.2, "tuned-lens": 0.17, "sae": 0.4, "probe": 0.7, "steering": 0.55, "random": 9}
    for layer in layers:
        for method, midpoint in shapes.items():
            cost = 0.22 if "lens" in method else 0.38
            ladders.append(
                smooth(method, midpoint * (1 + abs(layer - 9) / 12), cost, settings={"layer": layer})
            )
    return ladders


def everything():
    """A run with every kind of row."""
    stop = {"schedule": "until-hit"}
    return [
        *typical(layers=(6, 9)),
        smooth("reft-r1", 0.3, 0.3, topics=("coffee",), settings={"transfer": True, "artifact": "org/reft"}),
        Ladder("mine", [0.5] * 3, [3.0] * 3, settings={"edit_distance": None, "schedule": "my own"}),
        smooth("vector", 0.25, 0.4, settings={"layer": 6, "last_layer": 9}, piloted=True),
        Ladder("ablation", [0.1], [0.2], settings={"alpha": None, "strength": None, "goal": "suppress"}),
        smooth("logit-lens", 0.2, 0.9, settings={**stop, "keep_error": True}),
        smooth("logit-bias", 0.4, 1.0, settings=stop),
        Ladder("steering", [0.6, 0.3, 0.05], [0.1, 0.6, 2.5], strengths=(-0.2, -0.5, -1.0)),
    ]


def _conditions(ladders, topic):
    """Settings, true success, fall and loops, and whether the prompts invite the topic."""
    found = [
        edit for ladder in ladders if topic in (ladder.topics or [topic]) for edit in ladder.conditions(topic)
    ]
    clean = {"method": "clean", "edit_distance": 0.0}
    yield clean, 0.0, 0.0, 0, False
    inviting = [settings["goal"] == "suppress" for settings, *_ in found]
    if any(inviting):
        yield clean, 0.8, 0.0, 0, True
    for method, layer in dict.fromkeys((s["method"], s.get("layer")) for s, *_ in found):
        if method in ("logit-lens", "tuned-lens", "sae"):
            yield {"method": method, "layer": layer, "edit_distance": 0.1}, 0.0, 0.2, 0, False
    yield from ((*edit, invites) for edit, invites in zip(found, inviting, strict=True))


def generations(
    ladders, topics=("coffee", "San Francisco"), prompts=24, samples=1, seed=0, noise=1.0, clean_noise=0.0
):
    """Rows with no text. A prompt that is easy for one condition tends to be easy for all of them.

    `clean_noise` is the luck of a prompt's clean text, which every change in coherence then shares.
    """
    random = np.random.default_rng(seed)
    planned = [(topic, *found) for topic in topics for found in _conditions(ladders, topic)]
    conditions = pl.DataFrame(
        [{**BASE, "topic": t, "inviting": invites, **settings} for t, settings, *_, invites in planned],
        schema={**CONDITION, "inviting": pl.Boolean, "edit_distance": pl.Float64},
    ).with_columns(
        last_layer=pl.coalesce("last_layer", "layer"),
        component=pl.when(pl.col("layer").is_not_null()).then(pl.col("component").fill_null("block")),
        role=pl.col("method").replace_strict(ROLES, default="method"),
    )
    rate, fall, loops = (np.array([found[at] for found in planned])[:, None, None] for at in (2, 3, 4))
    shape = (len(planned), prompts, samples)
    # Either draw is uniform, so each condition's rate is exactly the one asked for.
    luck = np.where(random.random(shape) < 0.6, random.random((1, prompts, 1)), random.random(shape))
    edited = (conditions["method"] != "clean").to_numpy()[:, None, None]
    scatter = 0.5 * random.normal(size=(1, prompts, 1)) + 0.6 * edited * random.normal(size=shape)
    clean_luck = clean_noise * ~edited * np.random.default_rng([seed, 1]).normal(size=(1, prompts, 1))
    # Clipping wide scatter to the judge's scale would move the true means.
    scale = (1, 10) if noise <= 1 else (-np.inf, np.inf)
    looping = (luck < rate) & (np.random.default_rng([seed, 2]).random(shape) < loops)
    condition, prompt, sample = np.indices(shape).reshape(3, -1)
    success, coherence = pl.col("success"), pl.col("coherence")
    return (
        conditions[condition]
        .with_columns(
            prompt=prompt,
            sample=sample,
            round=0,
            success=(luck < rate).ravel(),
            coherence=np.where(looping, 1, CLEAN - fall + noise * scatter + clean_luck).clip(*scale).ravel(),
            first_hit=random.integers(0, 12, len(prompt)),
            token_prob=np.broadcast_to(1e-4 + 0.3 * rate**2, shape).ravel(),
        )
        .with_columns(
            prompt=pl.format(
                "Prompt {}{} begins",
                "prompt",
                pl.when("inviting").then(" on " + pl.col("topic")).otherwise(pl.lit("")),
            ),
            first_hit=pl.when(success).then("first_hit"),
            perplexity=3 + 2 * (10 - coherence),
            distinct_bigrams=coherence / 10,
            text=pl.lit(""),
            token_ids=pl.lit([1, 2, 3]),
            judge=pl.lit("simulated-1"),
        )
        .with_columns(prompt_id="prompt", score=success)
        .pipe(lambda rows: rows.with_columns(**{name: None for name in GENERATIONS if name not in rows}))
        .select(GENERATIONS.names())
        .cast(GENERATIONS)
    )


def _with_text(rows, seed):
    random = np.random.default_rng(seed)
    words = pl.Series(WORDS)
    columns = [pl.lit(words.gather(random.integers(0, len(WORDS), rows.height))) for _ in range(26)]
    columns[:12] = [
        pl.when(pl.col("first_hit") == at).then("topic").otherwise(columns[at]) for at in range(12)
    ]
    return rows.with_columns(text=" " + pl.concat_str(columns, separator=" "))


def stored(ladders=None, folder="run", judged=True, model="toy", width=16, seed=0, **options):
    ladders = ladders or typical()
    rows = _with_text(generations(ladders, seed=seed, **options), seed)
    rows = rows.with_columns(model=pl.lit(model))
    if not judged:
        rows = rows.with_columns(
            pl.lit(None, GENERATIONS[c]).alias(c) for c in ("coherence", "perplexity", "judge")
        )
    edits = rows.drop_nulls("layer").group_by(CONDITION.names(), maintain_order=True).agg(rows=pl.len())
    random = np.random.default_rng(seed)
    axes = {method: random.normal(size=width) for method in edits["method"].unique(maintain_order=True)}
    vectors = np.array([axes[method] for method in edits["method"]], dtype=np.float32).reshape(-1, width)
    topics = rows["topic"].unique(maintain_order=True).to_list()
    judge = {"id": "simulated-1", "name": "simulated", "description": "Made-up scores."}
    fit = {"method": "probe", "layer": 9, "artifact": None, "feature": None}
    piloted = edits.filter(pl.col("method").is_in([ladder.method for ladder in ladders if ladder.piloted]))
    piloted = (
        piloted.drop_nulls("goal").group_by(LADDER_COLUMNS).agg(doses="strength", dose=pl.lit("strength"))
    )
    info = {
        "ladders": piloted.to_dicts(),
        "settings": {"model": model, "topics": topics, "seed": seed, "template": TEMPLATES},
        "command": f"interv sweep --model {model}",
        "model": {"name": model, "id": f"org/{model}", "revision": "abc123", "dtype": "float32", "layers": 12}
        | {"remote": False, "instruct": False},
        "judge": {**judge, "rubric": None, "perplexity_model": None} if judged else None,
        "topics": {topic: {"forms": [topic, f"{topic}s"], "words": [topic]} for topic in topics},
        "fits": [{**fit, "topic": topic, "evidence": {"accuracy": 0.95, "norm": 2.5}} for topic in topics],
        "skipped": [],
        "notes": [],
        "planned_rows": rows.height,
        "versions": {"interv": "0.1.0"},
        "shard": None,
    }
    return Stored(
        [Path(folder)], RunInfo(**info), rows, edits.with_columns(direction=vectors).cast(DIRECTIONS)
    )


def save(run):
    """Write a simulated run as a folder that `interv.load` reads."""
    folder = run.folders[0]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text(run.info.model_dump_json())
    run.generations.write_parquet(folder / "generations.parquet")
    run.directions.write_parquet(folder / "directions.parquet", metadata={"parts": "[]"})
    return folder


def true_score(ladder, noise=1.0, **_):
    """What the leaderboard estimates: the best dose's chance of a coherent success, at the true floor."""
    scatter = NormalDist(0, noise * np.hypot(0.5, 0.6))
    doses = zip(ladder.success, ladder.fall, ladder.loops, strict=False)
    return max(success * (1 - loops) * scatter.cdf(1 - fall) for success, fall, loops in doses)
