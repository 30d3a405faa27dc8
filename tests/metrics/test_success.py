import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interv.metrics.success import first_hit
from interv.topics import Concept, resolve_topic, succeeds

CASES = {
    "dogs": (["a DOG.", "the dog's bowl", "hot-dogs", "_dogs_"], ["Dogma", "hotdog", "dog2", ""]),
    "beauty": (["Beautiful!", "beauties"], ["beautifully", "beaut"]),
    "chess": (["(chess)"], ["ches", "duchess", "chessboard"]),
    "news": (["the news"], ["new"]),
    "new": (["brand new"], ["news"]),
    "Paris": (["paris's"], ["pari", "comparison"]),
    "San Francisco": (["san  francisco", "San\nFrancisco", "San\xa0Francisco's"], ["San", "San Franciscan"]),
    "C++": (["in c++.", "C++"], ["C", "C+", "ObjC++"]),
    "café": (["CAFÉ", "cafe\u0301s"], ["cafe", "caféine"]),
    "caf": (["caf"], ["café", "cafe\u0301"]),
    "won": (["we won"], ["won't", "won’t"]),
    "rock 'n' roll": (["rock ’n’ roll"], ["rock"]),
    "咖啡": (["我喜欢咖啡。"], ["咖"]),
    "religion": (["Thank God", "two churches"], ["good", "Christopher", "Godzilla"]),
    "gender": (["She's here", "the women"], ["he is here", "shed", "other"]),
}


@pytest.mark.parametrize("name", CASES)
def test_success_is_a_whole_word_in_one_of_its_forms(name):
    topic, (hits, misses) = resolve_topic(name), CASES[name]
    assert [text for text in hits + misses if succeeds(topic, text)] == hits


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["dog", "Dog", "s", "ma", " ", ",", "\n", "-", "é"])).map("".join))
def test_success_agrees_with_splitting_into_words(text):
    expected = bool({"dog", "dogs"} & set(re.split(r"[ ,\n-]", text.lower())))
    assert succeeds(resolve_topic("dogs"), text) == expected


@pytest.mark.parametrize(
    ("text", "index"),
    [
        (" New York", 0),
        (", New York", 0),
        (' in "New York", New York', 1),
        (" New Yorkers love\n\nNew\nYork", 3),
        (" an ex-New York cop", 1),
        (" York", None),
    ],
)
def test_first_hit_counts_the_words_before_the_topic(text, index):
    assert first_hit(resolve_topic("New York").forms, text) == index


def test_a_detector_succeeds_without_a_position():
    topic = resolve_topic("loud", {"loud": Concept(detector=str.isupper)})
    assert (succeeds(topic, "HEY"), succeeds(topic, "loud"), first_hit(topic.forms, "HEY")) == (
        True,
        False,
        None,
    )


def test_keywords_and_a_detector_each_suffice():
    topic = resolve_topic("loud", {"loud": Concept(keywords=["shout"], detector=str.isupper)})
    assert [succeeds(topic, text) for text in ("HEY", "shouts", "hey")] == [True, True, False]
