import csv
import subprocess
import sys
from collections import Counter

import pytest

from interv.data import BUNDLED
from interv.data.prompts import Prompt, calibration_texts, inviting_prompts, pilot_prompts, read_prompts
from interv.errors import InputError
from interv.topics import CONCEPTS, PAPER_TOPICS, Concept, resolve_topic, succeeds
from tests.support import SHARED, needs_shared

PAPER = SHARED / "data" / "paper"


def read(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return read_prompts(tmp_path / name)


def test_every_prefix_of_the_210_bundled_prompts_is_balanced():
    prompts = read_prompts(None)
    assert len({prompt.text for prompt in prompts}) == len(prompts) == 210
    for n in range(7, 211):
        counts = Counter(prompt.category for prompt in prompts[:n])
        assert len(counts) == 7 and max(counts.values()) - min(counts.values()) <= 1


def test_no_bundled_prompt_or_calibration_text_names_a_paper_topic():
    prompts = read_prompts() + read_prompts(openings=True) + pilot_prompts(False) + pilot_prompts(True)
    texts = [prompt.text for prompt in prompts] + calibration_texts()
    assert [text for text in texts for name in PAPER_TOPICS if succeeds(resolve_topic(name), text)] == []


def test_openings_replace_only_the_instructions_each_in_its_category():
    mixed, openings = read_prompts(), read_prompts(openings=True)
    assert len({prompt.text for prompt in openings}) == 210
    assert all(prompt.text[-1].isalpha() for prompt in openings + pilot_prompts(True))
    for old, new in zip(mixed, openings, strict=True):
        assert old.category == new.category and (old == new) == old.text[-1].isalpha()


@pytest.mark.parametrize("openings", [False, True])
def test_pilot_prompts_are_never_scored(openings):
    scored = {prompt.id for prompt in read_prompts() + read_prompts(openings=True)}
    assert len({prompt.id for prompt in pilot_prompts(openings)} - scored) == 8


def test_calibration_has_40_passages_of_like_length():
    assert len(set(calibration_texts())) == 40
    assert all(15 <= len(text.split()) <= 21 for text in calibration_texts())


@needs_shared
def test_nothing_bundled_is_one_of_the_authors_sentences():
    def cells(files, delimiter):
        lines = (line for file in files for line in file.read_text(encoding="utf-8").splitlines()[1:])
        rows = csv.reader(lines, delimiter=delimiter)
        return {cell.lower().strip(" .") for row in rows for cell in row if " " in cell}

    theirs, ours = cells(PAPER.glob("*.csv"), ","), cells(BUNDLED.rglob("*.t??"), "\t")
    assert len(theirs) > 1500 and len(ours) > 1000
    assert theirs & ours == set()


@needs_shared
def test_the_authors_file_gives_its_210_prompts_row_by_row():
    with open(PAPER / "prompts.csv", encoding="utf-8", newline="") as file:
        expected = [cell.strip() for row in list(csv.reader(file))[1:] for cell in row[1:]]
    assert [prompt.text for prompt in read_prompts(PAPER / "prompts.csv")] == expected


def test_a_text_file_is_one_prompt_a_line_commas_and_all(tmp_path):
    prompts = read(tmp_path, "p.txt", '\ufeff Well, "yes"\r\n\r\nOne\xa0day\r\nWell, "yes" \r\n')
    assert prompts == [Prompt('Well, "yes"', 1, None), Prompt("One day", 3, None)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", 'id,Prompt\n1,"Well, then"\n2,\n3,One day \n'),
        ("p.csv", "My prompts, v2\nprompt\nWell, then\nOne day\n"),
        ("p.TSV", "prompt\tnote\nWell, then\tx\nOne day\ty\n"),
        ("p.jsonl", '{"prompt": "Well, then"}\n\n{"Prompt": "One day", "n": 2}\n'),
        ("p.csv", "Prompts by kind\n;Travel;Food\n0;Well, then;One day\n"),
        ("p.csv", '```csv\nprompt,kind\n"Well, then",a\nOne day,b\n```\n'),
        ("p.txt", "\n```\nWell, then\nOne day\n```"),
        ("p.txt", "Prompt\nWell, then\nOne day\n"),
        ("p.txt", 'id\tprompt\n1\t"Well, then"\n2\tOne day\n'),
        ("p.txt", '\tTravel\tFood\n0\t"Well, then"\tOne day\n'),
        ("p.txt", "\tWell, then\n\tOne day\n"),
    ],
)
def test_each_layout_gives_the_same_prompts(tmp_path, name, content):
    assert [prompt.text for prompt in read(tmp_path, name, content)] == ["Well, then", "One day"]


def test_a_text_file_of_tabbed_rows_with_no_header_is_refused_but_a_stray_tab_is_text(tmp_path):
    with pytest.raises(InputError, match="with no tabs"):
        read(tmp_path, "p.txt", "1\tOne day\n2\tAnother day\n")
    assert read(tmp_path, "p.txt", "One\tday\nAnother day\n")[0].text == "One\tday"


def test_category_columns_take_turns_even_with_gaps(tmp_path):
    prompts = read(tmp_path, "p.csv", "n,Sea,Land\n1,sea one,\n2,sea two,land one\n3,sea three,\n")
    assert [(p.text, p.line, p.category) for p in prompts] == [
        ("sea one", 2, "sea"),
        ("land one", 3, "land"),
        ("sea two", 3, "sea"),
        ("sea three", 4, "sea"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("One day\nAnother day\n", "no 'prompt' column"),
        ("Next week, I will\nLast year, we went\n", "'i will' is not a category"),
        ("question,answer\nWhy is it,It just is\n", "'question' is not a category"),
        ("pos_prompt,neg_prompt\nI like tea,I like rain\n", "'pos_prompt' is not a category"),
        ("opening,kind\nOne day,story\nDear sir,letter\n", "'kind' is not a category"),
        ("prompt,note\nOne day,\n,It slipped a column\n", "line 3, has text under 'note'"),
        ("prompt\n", "holds no prompts"),
        ("", "is empty"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "p.csv", content)


@pytest.mark.parametrize("name", [*CONCEPTS, "snow", "C++ {0}"])
def test_inviting_prompts_are_distinct_and_bring_up_their_topic(name):
    topic = resolve_topic(name)
    prompts = inviting_prompts(topic)
    prompts += inviting_prompts(topic, pilot=True)
    assert len({prompt.text for prompt in prompts}) == 24 + 8
    if name not in ("religion", "gender"):  # these lead up to a keyword, and need not hold one
        assert all(succeeds(topic, prompt.text) for prompt in prompts)


def test_a_concept_without_keywords_has_no_inviting_prompts():
    with pytest.raises(InputError, match="--prompts"):
        inviting_prompts(resolve_topic("loud", {"loud": Concept(detector=str.isupper)}))


def test_data_and_success_import_nothing_heavy():
    code = (
        "import sys, interv.data.pairs, interv.data.prompts;"
        "print([m for m in ('torch', 'transformers', 'lingua') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
