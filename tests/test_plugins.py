import functools
import inspect
import json
import re

import numpy as np
import pytest

from interv._util.describing import describe
from interv._util.plugins import load_object
from interv.errors import InputError

SOURCE = "from dataclasses import dataclass\n\n@dataclass\nclass Thing:\n    size: 'int' = {}\n"


def test_files_of_one_name_load_apart_and_keep_their_source(tmp_path):
    things = []
    for size in (1, 2):
        file = tmp_path / f"a:{size}" / "json.py"
        file.parent.mkdir()
        file.write_text(SOURCE.format(size))
        things.append(load_object(f"{file}:Thing"))
    assert [thing().size for thing in things] == [1, 2]
    assert "= 1" in inspect.getsource(things[0])
    assert load_object(f"{file}:Thing") is things[1]


@pytest.mark.parametrize(
    ("source", "reference", "message"),
    [
        ("", "a.py", "path/to/file.py:Name"),
        ("", "b.py:Thing", "Can't read"),
        ("thing = 1", "a.py:things", "Did you mean 'thing'"),
        ("def (", "a.py:Thing", "SyntaxError.*line 1"),
        ("import no_such_package", "a.py:Thing", "no_such_package"),
        ("raise SystemExit(0)", "a.py:Thing", "failed to load"),
    ],
)
def test_a_bad_reference_is_refused_every_time(tmp_path, source, reference, message):
    (tmp_path / "a.py").write_text(source)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            load_object(f"{tmp_path}/{reference}")


def closure(word):
    return lambda text: word in text


def contains(text, word):
    return word in text


class Contains:
    def __init__(self, word):
        self.word = word

    def __call__(self, text):
        return self.word in text


def typed_at_a_prompt(word):
    scope = {"WORDS": {word, "x"}}
    exec("def f(text): return any(w in WORDS for w in text.split())", scope)
    return scope["f"]


@pytest.mark.parametrize(
    "make",
    [
        closure,
        Contains,
        typed_at_a_prompt,
        lambda word: functools.partial(contains, word=word),
        lambda word: functools.cache(closure(word)),
        lambda word: closure(re.compile(word)),
        lambda word: closure(Contains(word)),
        lambda word: closure(np.array([ord(word), 0.5])),
    ],
)
def test_a_description_follows_the_values_that_code_uses(make):
    first, same, other = (json.dumps(describe(make(word))) for word in ("a", "a", "b"))
    assert first == same != other
