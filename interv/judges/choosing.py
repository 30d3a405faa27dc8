"""From settings to a judge's parts. Nothing here loads weights."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from interv._util import progress
from interv.backends import open_backend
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

    name = settings.judge or _default(remote)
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


def _default(remote: bool) -> str:
    if not remote:
        return "builtin"
    from interv.backends.ndif import first_hosted

    if first_hosted([PAPERS_JUDGE]):
        return f"ndif:{PAPERS_JUDGE}"
    progress.say(f"The server doesn't offer {PAPERS_JUDGE} to this key, so the judge is builtin.")
    return "builtin"
