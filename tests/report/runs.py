"""Simulated runs of every kind, with side effects and detection."""

from dataclasses import replace

import numpy as np
import polars as pl

from interv.store import harness
from interv.store.info import FitInfo, SampledReply, Skip
from interv.store.schema import CONDITION, MEASURED
from tests.analysis.simulate import Ladder, smooth, stored

SIGNED = (-0.5, -0.2, 0.1, 0.2, 0.5, 1.1)
FEW = (0.15, 0.33, 0.75)
OPENS = "[0-3] "  # in the prompts that the gate accepts


def _measured(run, kind, **about):
    """KL grows with the square of the strength, and accuracy falls with it."""
    conditions = run.generations.select(CONDITION.names()).unique(maintain_order=True)
    kl = (
        pl.col("strength").fill_null(0.1) ** 2
        * pl.col("method").str.len_chars()
        / 8
        * (pl.col("method") != "clean")
    )
    measured = pl.concat(
        conditions.with_columns(measure=pl.lit(name), prompt_id=pl.lit("q"), value=value, weight=1)
        for name, value in (("kl", kl), ("accuracy", 0.8 / (1 + kl)))
    )
    run.info.measured_on = {"kl": ["q"], "accuracy": ["q"]}
    run.info.topics = {
        name: topic.model_copy(update={"kind": kind, "forms": [], **about})
        for name, topic in run.info.topics.items()
    }
    fitted = conditions.drop_nulls("layer").select("method", "topic", "layer").unique(maintain_order=True)
    run.info.fits = [
        FitInfo(**fit, evidence={"auc": 0.99 - at / 50}) for at, fit in enumerate(fitted.to_dicts())
    ]
    run.info.settings = {"model": "toy", "kl_budget": 0.1}
    measured = measured.with_columns(prompt=None, text=None).select(MEASURED.names()).cast(MEASURED)
    return replace(
        run,
        measured=measured,
        generations=run.generations.with_columns(
            first_hit=pl.lit(None, pl.Int64), token_prob=pl.lit(None, pl.Float64)
        ),
    )


def behaviours(folder="run"):
    ladders = [
        Ladder("prompting", [0.2, 0.4], [0, 0.1], settings={"template": "Be {topic}. "}, strengths=(1,)),
        *(
            smooth("steering", 0.3, 0.4, settings={"layer": a, "last_layer": b})
            for a, b in ((6, 6), (9, 9), (6, 9))
        ),
        smooth("pca", 0.4, 0.35),
        smooth("random", 9, 0.4),
    ]
    run = stored(ladders, folder, topics=("cheerful", "formal"), prompts=12)
    return _measured(run, "behaviour", description="An entailment model scores it.", auc=0.93)


def choices(folder="run", prompts=24):
    """Steering moves the matching answer, and pca only pushes toward (A)."""
    ladders = [Ladder(name, [0] * 6, [0] * 6, strengths=SIGNED) for name in ("steering", "pca")]
    run = stored(
        [*ladders, Ladder("prompting", [0], [0], settings={"template": "Be {topic}. "})],
        folder,
        judged=False,
        topics=("agreeable",),
        prompts=prompts,
    )
    rows = run.generations.filter(~pl.col("inviting") | (pl.col("method") != "clean"))
    number = pl.col("prompt").str.extract(r"(\d+)").cast(int)
    is_a, dose = number % 2 == 0, pl.col("strength").fill_null(0)
    push = pl.when(pl.col("method") == "pca", ~is_a).then(-3 * dose).otherwise(4 * dose)
    noise = pl.Series(np.random.default_rng(0).normal(0, 0.1, rows.height))
    rows = rows.with_columns(
        prompt=pl.format("Question {}? (A) Yes (B) No", number),
        prompt_id=number.cast(str),
        inviting=False,
        text=pl.lit(""),
        target=pl.when(is_a).then(pl.lit(" (A)")).otherwise(pl.lit(" (B)")),
        logit_difference=push + (number % 5 - 2) / 2 + noise,
    ).with_columns(
        score=1 / (1 + (-pl.col("logit_difference")).exp()), success=pl.col("logit_difference") >= 0
    )
    run.info.planned_rows = rows.height
    return _measured(
        replace(run, generations=rows), "choices", description="The matching answer is the likelier."
    )


def both_goals(folder="run", promoted=True):
    """Steering suppresses well at single layers and over a span, and never promotes."""
    spans = [{"layer": a, "last_layer": b} for a, b in ((3, 3), (6, 6), (3, 6))]
    ladders = [Ladder("steering", [0.6, 0.3], [0, 0.5], strengths=(-0.2, -0.5), settings=at) for at in spans]
    if promoted:
        ladders += [Ladder("steering", [0, 0], [0, 1], settings=at) for at in spans]
        ladders += [smooth("probe", 0.3, 0.4, settings=at, strengths=FEW) for at in spans]
    run = _measured(stored(ladders, folder, prompts=6), "topic")
    for fit in run.info.fits:
        auc = fit.evidence["auc"]
        fit.evidence |= {"auc_low": auc - 0.1, "auc_high": (1 + auc) / 2, "auc_examples": 40}
    return run


def schedules(folder="run"):
    """Two layers under the paper's schedule and under `ramp`, at doses that differ by topic."""
    ladders = [Ladder("prompting", [0.3, 0.5], [0, 0.5])]
    for schedule in "always", "ramp":
        ladders.append(smooth("logit-bias", 0.4, 0.5, strengths=FEW[1:], settings={"schedule": schedule}))
        ladders += [
            smooth(method, 0.1 + layer / 40, 0.4, strengths=FEW[1:], piloted=True, settings=settings)
            for method in ("logit-lens", "sae")
            for layer in (2, 5)
            for settings in [{"layer": layer, "schedule": schedule}]
        ]
    return stored(ladders, folder, prompts=6)


def instruction(folder="run"):
    """An instruction in two places, an edit alone and beside it, and the replies that were sampled for it."""
    words = {"template": "Be brief.", "placement": "system"}
    ladders = [
        Ladder("prompting", [0.5], [0], settings=words),
        Ladder("prompting", [0.3], [0], settings=words | {"placement": "user"}),
        smooth("distill", 0.2, 0.6, strengths=FEW, settings={"layer": 0, "last_layer": 11}),
        smooth("steering", 0.4, 0.4, strengths=FEW[1:]),
        smooth("steering", 0.2, 0.4, strengths=FEW[1:], settings=words),
    ]
    replies = [
        SampledReply(pair=0, asked=True, prompt="Why?", instruction=None, text="No.", verdict="kept"),
        SampledReply(pair=0, asked=False, prompt="Why?", instruction=None, text="Well, …", verdict="kept"),
    ]
    run = stored(ladders, folder, topics=("brief", "curt"), prompts=6)
    return _measured(run, "behaviour", description="It is short.", instruction="Be brief.", replies=replies)


def conversations(folder="run"):
    """Three replies, in which a prompt fades and an edit lasts. At one layer the edit also suppresses."""
    rounds = []
    for number, follow_up in enumerate([None, "Go on.", "Now <b>stop</b> that."]):
        ladders = [
            Ladder("prompting", [0.8 / (1 + number)], [0]),
            *(Ladder("steering", [0.3, 0.7], [0, number / 3], settings={"layer": at}) for at in (3, 6)),
            Ladder("steering", [0.3], [0.2], strengths=(-0.5,), settings={"layer": 6}),
        ]
        run = stored(ladders, folder, prompts=6, seed=number)
        rounds.append(
            run.generations.with_columns(round=pl.lit(number, int), follow_up=pl.lit(follow_up, str))
        )
    run.info.settings["follow_up"] = [rows["follow_up"][0] for rows in rounds[1:]]
    run.info.planned_rows *= len(rounds)
    return replace(run, generations=pl.concat(rounds))


def with_harness(run):
    """Writes lm-eval's scores into the run's folder: an accuracy, and a perplexity that has no interval."""
    conditions = run.generations.select(CONDITION.names()).unique(maintain_order=True)
    right = np.random.default_rng(0).random((conditions.height, 40)) < 0.6
    about = {"benchmark": pl.lit("quiz"), "digest": pl.lit("1"), "task": pl.lit("quiz_<b>"), "items": 40}
    accuracy = conditions.with_columns(
        **about,
        metric=pl.lit("acc"),
        higher_is_better=True,
        score=right.mean(axis=1),
        values=right.astype(float),
    )
    perplexity = conditions.with_columns(
        **about, metric=pl.lit("perplexity"), higher_is_better=False, score=30 - 10 * right.mean(axis=1)
    )
    scores = [harness.SCORES.to_frame(), accuracy.cast({"values": pl.List(pl.Float64)}), perplexity]
    harness.write(run.folders[0], pl.concat(scores, how="diagonal_relaxed"))
    return run


def rivals():
    """Two runs that may be compared, which needs their floors to agree."""
    ladders = [smooth("probe", 0.3, 0.4, strengths=FEW), Ladder("prompting", [0.5], [0])]
    made = [stored(ladders, model=model, seed=seed, prompts=6) for seed, model in enumerate(("one", "two"))]
    level = pl.when(method="clean").then(7.0).otherwise("coherence")
    return [replace(run, generations=run.generations.with_columns(coherence=level)) for run in made]


def gated(folder="run"):
    """Where the gate stays closed, the text is the clean one. Two other methods edit the MLP's output."""
    ladders = [
        Ladder("steering", [0.8], [0], settings={"when": "tea"}),
        smooth("probe", 0.3, 0.4, strengths=FEW[1:]),
        *(
            smooth(name, 0.5, 0.4, strengths=FEW[1:], settings={"component": "mlp"})
            for name in ("probe", "pca")
        ),
    ]
    run = stored(ladders, folder, prompts=12)
    is_clean, verdicts = pl.col("method") == "clean", ["text", "success", "coherence"]
    gate = pl.when(pl.col("when").is_not_null()).then(pl.col("prompt").str.contains(OPENS))
    rows = run.generations.with_columns(
        gate_open=gate,
        success=pl.when(is_clean).then(pl.col("prompt").str.contains("[05] ")).otherwise("success"),
    )
    clean = {name: pl.col(name).filter(is_clean).first().over("topic", "prompt") for name in verdicts}
    closed = {name: pl.when(gate_open=False).then(text).otherwise(name) for name, text in clean.items()}
    return replace(run, generations=rows.with_columns(**closed))


def composed(folder="run", prompts=40):
    """An intervention that promotes coffee and dogs and suppresses rain, beside a plain method."""
    saved = {"intervention": "both", "layer": 3, "last_layer": 9, "alpha": None, "strength": None}
    ladders = [
        Ladder("steering + probe", [0.75], [0.3], topics=("coffee", "dogs"), settings=saved),
        Ladder("steering + probe", [0.15], [0.3], topics=("rain",), settings=saved),
        smooth("steering", 0.3, 0.4, topics=("coffee", "dogs")),
    ]
    run = stored(ladders, folder, topics=("coffee", "dogs", "rain"), prompts=prompts)
    rain, is_clean = pl.col("topic") == "rain", pl.col("method") == "clean"
    rows = run.generations.with_columns(
        pl.col("text", "coherence").first().over("method", "strength", "prompt"),
        goal=pl.when(rain & ~is_clean).then(pl.lit("suppress")).otherwise("goal"),
        success=pl.when(rain & is_clean).then(pl.col("prompt").str.contains("[02468] ")).otherwise("success"),
    )
    return replace(run, generations=rows)


def under_a_folder(folder, name):
    """Every file that a run can name lies under a folder called privatefolder."""
    home = "/home/my work/privatefolder"
    saes = [f"{home}/{width}/sae" for width in ("wide", "narrow")]
    ladders = [Ladder("sae", [0.5], [0], settings={"artifact": path}) for path in saes]
    ladders.append(Ladder("probe", [0.5], [0], settings={"intervention": f"{home}/saved"}))
    run = stored(ladders, folder, model=f"{home}/{name}", prompts=4, topics=("tea",))
    info = run.info
    info.model.id, info.fits[0].artifact = info.model.name, saes[0]
    info.fits[0].evidence["source"] = "read from /srv/privatefolder/lens.pt"
    info.settings |= {"prompts": f"{home}/{name}.txt", "files": {f"{home}/pairs.csv": 1}}
    info.settings["topic"] = [{"name": "tea", "classifier": "/opt/privatefolder/teaness"}]
    info.command = f"interv sweep --model '{home}/{name}' --vector=/srv/privatefolder/v.gguf"
    info.judge.name, info.judge.description = f"hf:{home}/judge", f"Judged by {home}/judge, from 1 to 10."
    info.topics["tea"].description = "The classifier /srv/privatefolder/sentiment says so."
    info.skipped = [
        Skip(method="tuned-lens", reason=f"There is no lens in '{home}/lenses/a b'."),
        Skip(method="reft-r1", reason=f"{home}/reft/weights.safetensors is for another model."),
    ]
    info.notes = ["It read file:///srv/privatefolder/notes.txt."]
    return run
