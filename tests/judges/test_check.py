import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from interv.errors import InputError
from interv.judges.check import CLEAN, auc, check, degraded
from tests.judges.raters import Rule

GOOD = set(CLEAN)


class Seeing(Rule):
    """Its rule is of the prompt and the text."""

    def score(self, pairs):
        self.asked += pairs
        yield {pair: {"coherence": self.rule(pair)} for pair in pairs}


def blind_to(kind):
    unseen = GOOD | set(degraded()[kind])
    return lambda pair: 9 if pair in unseen else 2


@pytest.mark.parametrize(
    ("name", "rule", "reason"),
    [
        ("constant", lambda pair: 7, "can't tell"),
        ("likes loops", lambda pair: 5 if pair in GOOD else 8, "can't tell"),
        ("squeezed", lambda pair: 6 if pair in GOOD else 5.5, "can't tell.*1 point"),
        ("sees only one loop", lambda pair: 1 if "coffee" in pair[1] else 9, "can't tell"),
        ("silent", lambda pair: None, "no rating"),
        ("silent on bad text", lambda pair: 9 if pair in GOOD else None, "no rating"),
        *[
            (f"blind to {kind}", blind_to(kind), rf"from {kind} \(AUC 0.50, needs 0.\d+\)\.")
            for kind in degraded()
        ],
    ],
)
def test_a_judge_that_cannot_tell_clean_from_degraded_is_refused_every_time(name, rule, reason):
    for _ in range(2):
        with pytest.raises(InputError, match=f"{name} is refused.*{reason}"):
            check(Seeing(rule, name))


def test_a_pass_is_remembered_with_its_figures_for_that_judge_alone():
    missed = degraded()["a wedged word"][:2]
    rater = Seeing(lambda pair: 9 if pair in GOOD or pair in missed else 2, "discerning")
    assert (
        check(rater) == check(rater) == dict.fromkeys(degraded(), 1) | {"a wedged word": pytest.approx(0.9)}
    )
    assert len(set(rater.asked)) == len(rater.asked) == 70
    with pytest.raises(InputError):
        check(Rule(lambda text: 7, "another"))


def test_the_scripts_rubric_need_not_see_another_prompts_text():
    rater = Seeing(blind_to("another prompt's text"), "grammarian")
    rater.rubric = "script"
    assert len(check(rater)) == 5


def test_auc_is_scikit_learns():
    values = np.random.default_rng(0).integers(1, 6, 50)
    assert auc(values[:20], values[20:]) == pytest.approx(roc_auc_score([1] * 20 + [0] * 30, values))
