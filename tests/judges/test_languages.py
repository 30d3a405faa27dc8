import pytest

from interv.data.prompts import read_prompts
from interv.judges.languages import foreign_example, language


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[
            (text, "English")
            for text in ["Is Pluto a planet?", "Claude Monet", "cup brew roast beans pink", "7 + 5"]
        ],
        (" the San Francisco skyline." + " San Francisco is San Francisco." * 4, "English"),
        (" its" + " San Francisco-style" * 7, "English"),
        ("La rivière passe derrière le vieux moulin.", "French"),
        *[
            (text, "other")
            for text in ["Het is een mooie dag in de tuin.", "Jeg kan godt lide skoven.", "Привет"]
        ],
    ],
)
def test_language(text, expected):
    assert language(text) == expected


def test_prompts_are_foreign_when_many_are_however_short():
    english = [prompt.text for prompt in read_prompts()]
    assert foreign_example([*english, "Wie geht es dir heute?"]) is None
    assert foreign_example(["Today I", "We", "My sister", "Paris", "In winter"]) is None
    assert foreign_example(["Meine Schwester", "Der Zug", "Im Winter"]) == "Meine Schwester"
