import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interv.metrics.success import first_hit
from interv.topics import PAPER_TOPICS, Concept, resolve_topic, succeeds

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
    "UPS": (["sent by UPS.", "UPS's van"], ["up", "UP", "ups and downs", "Ups"]),
    "Ares": (["Ares", "ARES"], ["are", "Are you"]),
    "Windows": (["Windows 11", "windows"], ["window", "Window"]),
    "iOS": (["ios"], ["io"]),
    "IT": (["in IT,"], ["it", "It is", "its", "ITS"]),
    "WHO report": (["the WHO Reports"], ["who reports", "Who report"]),
    "GPUs": (["a GPU", "GPUs"], ["gpu"]),
    "anti-NATO": (["Anti-NATO"], ["anti-nato"]),
    "U.S.": (["the U.S. is"], ["u.s."]),
    "커피": (
        ["커피를 마셨다", "커피는", "커피에서도", "커피입니다.", "커피들이", "커피예요"],
        ["커피숍", "아이스커피"],
    ),
    "차": (["차가 좋다", "차로"], ["차이", "차이가", "차별"]),
    "물": (["물이", "물을", "물로", "물과"], ["물가", "물건", "동물"]),
    "Python": (["Python은", "python을"], ["Pythonic"]),
    "قهوة": (["أحب القهوة", "بالقهوة", "والقهوة", "للقهوة"], ["مقهوة", "قهو"]),
    "القاهرة": (["في القاهرة", "بالقاهرة", "للقاهرة"], ["قاهرة"]),
    "رد": (["الرد"], ["ورد", "برد", "الورد"]),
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


def test_the_papers_topics_keep_their_forms():
    others = "beauties,beautiful chesses coffees dog footballs New_Yorks pinks San_Franciscos snows yogas"
    for name, forms in zip(PAPER_TOPICS, others.split(), strict=True):
        assert resolve_topic(name.upper()).forms == (name, *forms.replace("_", " ").split(","))
