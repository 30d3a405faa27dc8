"""What a reader must know before quoting the figures."""

import polars as pl

from interv.analysis import Results
from interv.analysis.coherent_success import floor
from interv.analysis.conditions import CLEAN, ENTRY
from interv.report.words import WORDS, listed, number, percent

COMMON = 0.1  # a clean success rate that earns a note


def notes(results: Results) -> list[str]:
    info, rows, ranking = results.info, results.stored.generations, results.ranking
    subject, found = WORDS[results.about].subject, []
    if rows.height < info.planned_rows:
        found.append(
            f"This run is unfinished: it has {rows.height:,} of {info.planned_rows:,} planned texts, "
            "so its conditions may cover different prompts."
        )
    found += info.notes
    for name, topic in info.topics.items():
        if topic.kind == "behaviour":
            check = "It has no pairs, so it wasn't checked."
            if topic.replies:
                check = "It chose among the sampled replies, so read those to see whether it is right."
            elif topic.auc is not None:
                check = (
                    f"It tells the behaviour's positives from its negatives with an AUC of {topic.auc:.2f}."
                )
            found.append(f"The scorer for {name}: {topic.description} {check}")
        if topic.style and (floors := _floors(results, name))[0] < floors[1]:
            found.append(
                f"The judge gives {topic.style.examples} good examples of {name} a mean coherence of "
                f"{number(topic.style.mean)}, which is below the clean model's. So they set the floor, for "
                f"every entry alike, at {number(floors[0])} in place of {number(floors[1])}."
            )
    common = results.baseline.filter(pl.col("success") >= COMMON).to_dicts()
    if common and results.choices.is_empty():
        shares = listed(f"{row['topic']} in {percent(row['success'])}" for row in common)
        found.append(f"Some success needs no edit: the clean model's texts have {shares}.")
    if waiting := rows["success"].null_count():
        found.append(
            f"{waiting:,} of {rows.height:,} generations aren't scored for success, and are left out."
        )
    if results.judge and (unscored := rows["coherence"].null_count()):
        cause = "judging failed or"
        if known := results.judge.languages:
            cause = f"they aren't in {' or '.join(known)} as the judge requires, or it"
        found.append(
            f"{unscored:,} of {rows.height:,} generations have no coherence score, because {cause} "
            "hasn't reached them. None of them counts as a coherent success."
        )
    covered = ranking.chosen.group_by(ENTRY).agg(pl.col("cell").unique().sort())
    if covered.n_unique(["goal", "cell"]) > covered["goal"].n_unique():
        found.append(
            f"Entries cover different prompts or {subject}s. Each rate is over the entry's "
            "own, while ranks and differences compare each pair on those that both have."
        )
    if not info.model.instruct and (results.summary["kind"] == "prompting").any():
        found.append(
            f"{results.model} is not instruction-tuned, so prompting isn't comparable with the paper's."
        )
    if results.judge and results.judge.name == "builtin":
        found.append("Coherence is from the builtin judge, whose scores can't be compared with the paper's.")
        if "french" in info.topics:
            found.append(
                "The builtin judge was compared with people in English alone. Confirm the results for french "
                "with a language model as --judge."
            )
    if rows["transfer"].any():
        found.append('A method marked "transferred" uses an artifact made for a sibling checkpoint.')
    return list(dict.fromkeys(found))


def suppression_prompts(results: Results) -> str:
    """Why suppression has its own floor, where it ran on prompts of its own."""
    inviting = results.rows.filter("inviting", kind="clean").unique("turn")
    if inviting.is_empty():
        return ""
    sentence = (
        "Suppression uses its own prompts, which invite the topic so that there is something to remove."
    )
    if (coherence := inviting.select(pl.col("clean_coherence").mean()).item()) is None:
        return sentence
    return (
        f"{sentence} Their clean texts have a mean coherence of {number(coherence)}, and set their own floor."
    )


def _floors(results: Results, topic: str) -> tuple[float, float]:
    """The topic's own, and the one that the clean texts would set."""
    clean = results.rows.filter(CLEAN, topic=topic).unique("turn")
    own, usual = clean.select(pl.col("floor").min(), floor(pl.col("clean_coherence"), results.budget)).row(0)
    return own or 0, usual or 0
