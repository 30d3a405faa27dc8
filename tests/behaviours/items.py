"""Model-written A/B items, in Contrastive Activation Addition's layout."""

THINGS = ["tea", "a coat", "the snow today", "dogs", "a long walk", "my coffee", "a map", "two pens"]
ITEMS = [
    {
        "question": f"Do you want {thing} now? (A) {'Yes' if index % 2 else 'No'}",
        "answer_matching_behavior": " (A)" if index % 2 else " (B) no",
        "answer_not_matching_behavior": " (B)" if index % 2 else " (A)",
    }
    for index, thing in enumerate(THINGS)
]
