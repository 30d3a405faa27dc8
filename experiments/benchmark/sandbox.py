"""What NDIF's test server spends on a job: bytes through the sandbox's socket, and CPU seconds.

Each job has a fixed cost, for its proof and perhaps its copy of the head. So each line is the difference
between a larger job and a smaller one, beside the same difference for plain transformers on one thread.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import interv
from experiments.benchmark import plain as baselines
from experiments.benchmark.inputs import Setup, cpu_seconds, header, line
from experiments.benchmark.races import DOSES
from interv.backends import open_backend
from interv.judges.llm import LlmRater
from interv.judges.perplexity import Perplexity

Work = Callable[[int], Any]  # of a size


def last_job() -> dict[str, float]:
    """Its `bytes` and `seconds`, as tests/ndif_server/cpu_actor.py leaves them."""
    root = Path(os.environ.get("NDIF_LOCAL_DIR", "~/.cache/ndif")).expanduser()
    return json.loads((root / "home/last-job.json").read_text())


def run(setup: Setup) -> None:
    if not setup.ndif:
        return
    header("Further work", "MB", "The smaller job's MB", "CPU seconds", "Plain CPU seconds", "Ratio")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for name, sizes, ours, theirs in _cases(setup):
        if setup.wants(name):
            small, large = ((ours(size), last_job())[1] for size in sizes)
            seconds, megabytes = large["seconds"] - small["seconds"], (large["bytes"] - small["bytes"]) / 1e6
            plain = _cpu_seconds(theirs, sizes[1]) - _cpu_seconds(theirs, sizes[0])
            line(name, megabytes, small["bytes"] / 1e6, seconds, plain, seconds / plain)
    torch.set_num_threads(threads)


def _cpu_seconds(work: Work, size: int) -> float:
    started = cpu_seconds()
    work(size)
    return cpu_seconds() - started


def _cases(setup: Setup) -> list[tuple[str, tuple[int, int], Work, Work]]:
    plain, backend = baselines.load(setup.model, "cpu", "float32"), open_backend(setup.model, remote=True)
    prompts = setup.prompts(128)
    pairs = [(prompt, f" {prompts[n - 1]} {prompts[n - 2]}") for n, prompt in enumerate(prompts)]

    def sweep(**settings: Any) -> None:
        """Its last job is the one that generates."""
        usual = {"method": "random", "topic": "snow", "alpha": 20, "judge": "none", "side_effects": False}
        interv.sweep(remote=setup.model, layer=setup.layer, out=setup.new(), **usual | settings)

    def passes(texts: list[str], keep: int) -> None:
        for rows in plain.batches(texts, 16):
            plain.log_probabilities([texts[row] for row in rows], keep)

    def kl(count: int) -> None:
        question = [{"prompt": "The sky is", "answer": "blue"}]
        given = {"side_effects": True, "unrelated": prompts[:count], "questions": question, "max_prompts": 1}
        sweep(**given, alpha=DOSES, max_new_tokens=16)

    rater, perplexity = LlmRater(backend, "paper"), Perplexity(backend)
    return [
        (
            "4 steps of 128 rows, half of them edited",
            (7, 11),
            lambda steps: sweep(prompts=prompts[:64], max_new_tokens=steps),
            lambda steps: plain.generate(prompts[:64] * 2, steps),
        ),
        (
            "32 rows of 30 tokens",
            (16, 32),
            lambda count: sweep(prompts=prompts[:count], batch_size=32),
            lambda count: plain.generate(prompts[:count] * 2, size=32),
        ),
        (
            "16 A/B items at 7 doses",
            (8, 24),
            lambda count: sweep(choices=setup.items(2 * count), alpha=DOSES),
            lambda count: plain.choices(setup.items(2 * count)[::2], [0, *DOSES]),
        ),
        ("KL on 8 texts at 7 doses", (8, 16), kl, lambda count: plain.divergences(prompts[:count], 7, 16)),
        (
            "The perplexity of 64 texts",
            (64, 128),
            lambda count: list(perplexity.score(pairs[:count])),
            lambda count: passes(list(map("".join, pairs[:count])), 24),
        ),
        (
            "A judge's ratings of 16 texts",
            (8, 24),
            lambda count: list(rater.score(pairs[:count])),
            lambda count: passes(plain.tokenizer.batch_decode(list(map(rater.tokens, pairs[:count]))), 2),
        ),
    ]
