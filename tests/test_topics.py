# ruff: noqa: SIM905 (word lists read better as text)

import json
import os
import subprocess
import sys

import pytest
from pydantic import ValidationError

from interv.errors import InputError
from interv.scorers.plain import keywords
from interv.topics import CONCEPTS, PAPER_TOPICS, Concept, resolve_topic, succeeds


def concept(name="sea", **keys):
    return resolve_topic(name, {name: Concept(**keys)})


@pytest.mark.parametrize(
    "pair",
    """cat:cats city:cities day:days box:boxes beach:beaches horse:horses glass:glasses movie:movies bus:buses
    tomato:tomatoes photo:photos shoe:shoes pie:pies ski:skis wolf:wolves glove:gloves headache:headaches
    cup_of_tea:cups_of_tea golden_gate:golden_gates T-shirt:T-shirts GPU:GPUs""".split(),
)
def test_singular_and_plural_lead_to_each_other(pair):
    singular, plural = pair.replace("_", " ").split(":")
    assert resolve_topic(singular).forms == (singular, plural)
    assert resolve_topic(plural).forms == (plural, singular)


@pytest.mark.parametrize("name", ["news", "new", "physics", "Mars", "C++", "a", "hi", "1984", "кофе"])
def test_some_words_have_no_other_form(name):
    assert resolve_topic(name).forms == (name,)


def test_bundled_topics_match_in_any_case_and_others_keep_theirs():
    for name in PAPER_TOPICS + CONCEPTS:
        assert resolve_topic(f" {name.swapcase().replace(' ', '  ')}\n").name == name
    assert resolve_topic("Golden  gate").words == ("Golden gate",)


@pytest.mark.parametrize("name", ["", " \t", "?!"])
def test_a_topic_needs_a_letter_or_digit(name):
    with pytest.raises(InputError, match="Give a word or phrase"):
        resolve_topic(name)


def test_a_lens_pushes_ten_words_that_count_as_success_but_cannot_push_french():
    for topic in map(resolve_topic, ("religion", "gender")):
        assert len(topic.words) == 10 and set(topic.words) <= set(topic.forms)
    assert resolve_topic("french").words == ()


def test_a_prompting_prefix_for_french_asks_for_french():
    assert all("français" in template for template in resolve_topic("french").templates)


def test_keywords_and_tokens_stand_in_for_each_other():
    for topic in (concept(keywords=["wave"]), concept(tokens=[" wave"])):
        assert (topic.forms, topic.words) == (("wave", "waves"), ("wave",))
    both = concept(keywords=["wave"], tokens=["ocean"])
    assert (both.forms, both.words) == (("wave", "waves"), ("ocean",))
    assert concept(features=3).forms == ("sea", "seas")


def test_a_concept_under_a_bundled_name_changes_only_its_keys():
    french = resolve_topic("french", {"French": Concept(features=7)})
    assert (french.name, french.features) == ("french", 7)
    assert keywords(french).id == keywords(resolve_topic("french")).id
    assert concept("religion", tokens=["Buddha"]).forms == resolve_topic("religion").forms
    assert concept("religion", keywords=["Buddha"]).words == resolve_topic("religion").words
    assert not succeeds(concept("french", keywords=["oui"]), "Nous avons passé la journée au bord de la mer")


@pytest.mark.parametrize("keys", [{"keyword": ["a"]}, {"keywords": [" "]}, {"features": -1}, {"tokens": "a"}])
def test_a_malformed_concept_is_refused(keys):
    with pytest.raises(ValidationError):
        Concept(**keys)


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        (lambda text: 0.2, "returned 0.2"),
        (lambda text: None, "returned None"),
        (lambda text: text[0] == "a", "''"),
    ],
)
def test_a_broken_detector_is_refused_before_any_text_is_generated(detector, message):
    with pytest.raises(InputError, match=message):
        concept(detector=detector)


def test_identity_follows_what_decides_success(tmp_path):
    file = tmp_path / "d.py"
    identities = [keywords(concept(keywords=["a"])).id, keywords(concept(keywords=["b"], tokens=["a"])).id]
    for limit in (1, 2):
        file.write_text(f"LIMIT = {limit}\ndef long(text):\n    return len(text) > LIMIT\n")
        topic = concept(detector=f"{file}:long")
        assert succeeds(topic, "ab") == (limit == 1)
        identities.append(keywords(topic).id)
    assert len(set(map(json.dumps, identities))) == 4


def test_identity_is_the_same_in_every_process():
    code = "import json, interv.topics as t, interv.scorers.plain as p; "
    code += "print(json.dumps(p.keywords(t.resolve_topic('french')).id))"
    succeeds(resolve_topic("french"), "Nous avons passé la journée au bord de la mer")
    other = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"})
    assert json.loads(other) == keywords(resolve_topic("french")).id
