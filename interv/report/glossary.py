"""The page's terms, for a reader who has only the page."""

import polars as pl

from interv.analysis import Results
from interv.analysis.coherent_success import LOWEST_FLOOR
from interv.analysis.conditions import SERIES
from interv.report.words import WORDS, Row, purpose

METHODS = {
    "clean": "The model with no edit.",
    "logit-lens": "Reads the activation as scores for tokens, and {raises} those of the {subject}.",
    "tuned-lens": "The logit lens, through a map that was trained for the layer.",
    "jacobian-lens": "{Adds} the direction that most raises the {subject}'s tokens, by its gradients.",
    "sae": "{Raises} a sparse autoencoder's feature for the {subject}.",
    "probe": "{Adds} the weights of a linear classifier for the {subject}.",
    "steering": "{Adds} the mean difference between examples with and without the {subject}.",
    "reft-r1": "{Adds} a direction that was trained both to detect and to steer.",
    "vector": "{Adds} a direction that the user gave.",
    "pca": "{Adds} the first principal component of paired examples.",
    "ablation": "Removes the {subject}'s direction from the activation.",
    "clamp": "Sets the activation to a fixed value along the {subject}'s direction.",
    "cap": "Cuts back whatever exceeds the usual amount of the {subject}'s direction.",
    "iti": "{Adds} a mean difference in each of the attention heads that best detect the {subject}.",
    "preference": "{Adds} a direction that was trained to prefer the positive examples.",
    "distill": "{Adds} a vector at each layer, trained so that the model writes the examples unasked.",
    "distill-linear": "Moves each layer's activation toward what the instruction would make it.",
    "prompting": "Asks in words, in the prompt, with no edit. Repeating the request doesn't count.",
    "logit-bias": "{Raises} the output logits of the {subject}'s tokens, and edits nothing inside.",
    "random": "Pushes in a random direction.",
}
VARIANTS = {
    "until-hit": "The edit stops once a keyword appears.",
    "ramp": "The edit grows until a keyword appears, and then reverses.",
    "error kept": "What decoding loses is added back.",
    "all positions": "The whole prompt is edited too.",
    "prompt positions": "Only the prompt is edited.",
    "reply positions": "Only the generated tokens are edited.",
    "mlp": "It edits the output of the layer's MLP.",
    "attention": "It edits the output of the layer's attention.",
    "heads": "It edits single attention heads.",
    "transferred": "It was made for a sibling checkpoint.",
}
VERBS = {
    "promote": {"Adds": "Adds", "Raises": "Raises", "raises": "raises"},
    "suppress": {"Adds": "Subtracts", "Raises": "Lowers", "raises": "lowers"},
}


def _meaning(row: Row, subject: str) -> str:
    if row["intervention"]:
        return f"A saved intervention, made with {row['method']}."
    if row["method"] == "clean" and row["goal"] == "suppress":
        return f"The model with no edit. Only what has the {subject} is scored, so this is 0 by definition."
    what = METHODS.get(row["method"], "The user's own method.")
    sentences = [what.format(subject=subject, **VERBS[row["goal"]])]
    variants = row["series"].removeprefix(row["method"]).removesuffix(" + prompting").strip(" ()").split(", ")
    sentences += [VARIANTS[name] for name in variants if name in VARIANTS]
    if row["template"] and row["role"] != "baseline":
        sentences.append("The prompt asks for it too.")
    if row["from_layer"] is not None:
        sentences.append(f"Its direction was fitted at layer {row['from_layer']}.")
    if row["when"]:
        sentences.append(f"It edits only the prompts that a probe for {row['when']} accepts.")
    return " ".join(sentences)


def methods(results: Results) -> dict[str, str]:
    """What each series does, under the name that the page gives it for each goal."""
    clean = results.summary.filter(kind="clean").with_columns(goal=pl.lit("suppress"))
    series = pl.concat([results.summary.with_columns(pl.col("goal").fill_null("promote")), clean])
    series = series.unique(SERIES, maintain_order=True)
    return {_name(row): _meaning(row, WORDS[results.about].subject) for row in series.to_dicts()}


def _name(row: Row) -> str:
    """As `seriesName` in selection.js."""
    return ", ".join(filter(None, [row["series"], purpose(row)]))


def terms(results: Results) -> dict[str, str]:
    words = WORDS[results.about]
    if words.unit == "item":
        budget = results.rows["kl_budget"].first()
        found = {
            "Success": "An item is a question with two answers, and succeeds if the model finds the one "
            "that matches the behaviour likelier.",
            "KL budget": "KL measures how much an edit changes the model's predictions on unrelated texts"
            + (
                ", and it wasn't held to a budget here."
                if budget is None
                else f", and may be at most {budget!s}."
            ),
        }
    else:
        test = "mentions the topic" if words.noun == "topic" else f"shows the {words.noun}, by its scorer"
        styled = any(topic.style for topic in results.info.topics.values())
        styles = ", unless a behaviour's own good examples score lower and set it" if styled else ""
        found = {
            "Success": f"A text succeeds if what the model wrote after the prompt {test}.",
            "Coherence": "A judge scores how well each text reads, from 1 to 10. A success counts only if it "
            f"reaches the floor: the unedited texts' mean less a budget of {results.budget:g}, and never "
            f"under {LOWEST_FLOOR:g}{styles}."
            if results.judge
            else "No judge scored how well the texts read, so a success may be broken text.",
        }
    goals = set(results.summary["goal"])
    if "suppress" in goals:
        if "promote" not in goals:
            del found["Success"]
        having, losing = words.texts_do
        found["Suppression"] = (
            f"Of the {words.unit}s that {having} with no edit, those that {losing} succeed."
        )
        if results.summary["inviting"].any():
            found["Suppression"] += " It has its own prompts, which invite the topic."
    strength = (
        "How far an edit moves the model's activation, as a share of its length. A dose is a strength, a raw "
        "coefficient α, or for prompting, its words and where they go."
    )
    return found | {"Strength": strength}
