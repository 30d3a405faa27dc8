"""What the mock of NDIF and the real server must both give."""

from polars.testing import assert_frame_equal

import interv
from tests import random_artifacts
from tests.interventions.cases import PAIRS


def chat_and_monitor_give_the_local_results(model, folder):
    usual = {"model": model, "topic": "coffee", "pairs": PAIRS, "layer": 1, "alpha": 4, "max_new_tokens": 1}
    sae = random_artifacts.settings_for("sae", model, 1, folder, ["coffee"])
    interv.steer("a", save=folder / "vector", method="steering", **usual)
    interv.steer("a", save=folder / "feature", **sae, **usual)
    both = interv.load_intervention(folder / "vector") + interv.load_intervention(folder / "feature")

    texts = ["We had coffee", "Today I saw a dog in the snow"]
    there, here = interv.monitor(texts, both, remote=model), interv.monitor(texts, both)
    assert set(there["method"]) == {"steering", "sae"}
    assert_frame_equal(there, here, abs_tol=1e-3)

    chats = [interv.chat(folder / "vector", max_new_tokens=5, **where) for where in ({"remote": model}, {})]
    for text in ("Hello", "Why?"):
        there, here = (chat.say(text, lambda _: None) for chat in chats)
        assert there == here and here.clean != here.edited
