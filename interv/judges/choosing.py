"""From settings to a judge's parts. Nothing here loads weights on this machine."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from interv._util import progress
from interv.backends import open_backend
from interv.errors import InputError, RunError
from interv.judges.builtin import LANGUAGE_MODEL, BuiltinRater
from interv.judges.judge import Judge, Rater, Scorer
from interv.spec.judge import ENDPOINT, JudgeSettings

if TYPE_CHECKING:
    from interv.backends.base import Backend

PAPERS_JUDGE = "meta-llama/Llama-3.1-8B-Instruct"


def assemble(settings: JudgeSettings, remote: bool, device: str | None, jobs: Path | None) -> Judge:
    @cache  # a model that both rates and gives perplexity is loaded once
    def backend(setting: str) -> Backend:
        on_ndif = setting.startswith("ndif:")
        name = setting.partition(":")[2]
        return open_backend(name, remote=on_ndif, device=None if on_ndif else device, jobs=jobs)

    def placed(name: str) -> str:
        if name.startswith(("ndif:", "local:")):
            return name
        return f"ndif:{name}" if remote and not Path(name).expanduser().is_dir() else f"local:{name}"

    def papers_judge() -> Rater:
        from interv.judges.llm import LlmRater

        return LlmRater(backend(f"ndif:{PAPERS_JUDGE}"), settings.rubric)

    name = settings.judge or (_remote_default(papers_judge) if remote else "builtin")
    reference = settings.perplexity_model and placed(settings.perplexity_model)
    rater: Rater
    if name == "builtin":
        rater = BuiltinRater(settings.rubric, device)
    elif endpoint := ENDPOINT.fullmatch(name):
        from interv.judges.endpoint import EndpointRater

        rater = EndpointRater(endpoint["model"], endpoint["url"], settings.rubric)
        reference = reference or f"local:{LANGUAGE_MODEL}"
    else:
        from interv.judges.llm import LlmRater

        rater = LlmRater(backend(placed(name)), settings.rubric)
        reference = reference or placed(name)

    companions: list[Scorer] = []
    info = {"rubric": settings.rubric, "perplexity_model": LANGUAGE_MODEL, "grammar_checker": None}
    if reference:
        from interv.judges.perplexity import Perplexity

        companions.append(Perplexity(backend(reference)))
        info["perplexity_model"] = companions[-1].name
    if settings.grammar:
        from interv.judges.grammar import LanguageTool

        companions.append(LanguageTool())
        info["grammar_checker"] = companions[-1].name
    return Judge(rater, companions, info)


def _remote_default(papers_judge: Callable[[], Rater]) -> str:
    """The paper's judge if it works. Nobody chose it, so no fault of its own may stop a sweep."""
    from interv.backends.ndif import first_hosted
    from interv.judges.check import check

    try:
        if not first_hosted([PAPERS_JUDGE]):
            raise InputError(f"The server doesn't offer {PAPERS_JUDGE}.")
        check(papers_judge())
    except (InputError, RunError) as error:
        progress.say(f"The judge is builtin, because the default on NDIF can't be used. {error}")
        return "builtin"
    return f"ndif:{PAPERS_JUDGE}"
