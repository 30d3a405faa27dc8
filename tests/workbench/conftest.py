import pytest

from tests.judges.raters import Rule, install


@pytest.fixture
def loop_judge(monkeypatch):
    """A judge that marks a text down for repeating itself, and needs no model."""
    return install(monkeypatch, Rule())
