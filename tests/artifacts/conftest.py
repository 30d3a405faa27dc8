from tests.artifacts.hub import hub  # noqa: F401
