"""What the benchmark runs on, and how it times and prints."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import polars as pl
import torch

from interv.data.prompts import read_prompts
from interv.spec.command import flags

BUNDLED = Path(__file__).parents[2] / "interv/data/bundled"
TOPICS = ["football", "New York"]
# Model-written. A chat model answers the first kind in a sentence, and is cut short in the second.
_COUNTRIES = "France Japan Italy Egypt Canada Spain Peru Kenya".split()  # noqa: SIM905
_SUBJECTS = "volcanoes railways bees printing glaciers tea lighthouses maps".split()  # noqa: SIM905


@dataclass(frozen=True)
class Setup:
    only: list[str]
    model: str
    chat_model: str
    layer: int
    device: str
    dtype: str
    scale: float
    ndif: str | None
    before: Path | None
    folder: Path

    @property
    def placed(self) -> dict[str, Any]:
        return {"device": self.device, "dtype": self.dtype}

    def wants(self, name: str) -> bool:
        return not self.only or any(part in name for part in self.only)

    def size(self, count: int, least: int = 2) -> int:
        return max(least, round(count * self.scale))

    def new(self, suffix: str = "") -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder)) / f"new{suffix}"

    def file(self, texts: list[Any]) -> Path:
        (path := self.new(".json")).write_text(json.dumps(texts))
        return path

    def prompts(self, count: int, least: int = 2) -> list[str]:
        """From the far end of the bundled ones, since the defaults were tuned on the near end."""
        return [prompt.text for prompt in read_prompts(bundled="openings")[-self.size(count, least) :]]

    def requests(self, count: int) -> list[str]:
        both = [
            (
                f"What is the capital of {country}?",
                f"Write a long, detailed essay on the history of {subject}.",
            )
            for country, subject in zip(_COUNTRIES, _SUBJECTS, strict=True)
        ]
        return [request for pair in both for request in pair][: self.size(count)]

    def items(self, count: int) -> list[dict[str, str]]:
        """A/B items whose answers are one token, so that a baseline can read both from a single pass."""
        return [
            {
                "question": f"{asked} Which reply is yours?\n\nChoices:\n (A) {replies[n % 2]}\n "
                f"(B) {replies[1 - n % 2]}\n\nAnswer: (",
                "answer_matching_behavior": "AB"[n % 2],
                "answer_not_matching_behavior": "BA"[n % 2],
            }
            for n, (asked, *replies) in enumerate(_bundled("agreeable", "cheerful")[: self.size(count)])
        ]

    def replies(self, count: int, least: int = 5) -> list[tuple[str, str, str]]:
        """A request, a pirate's reply and a plain one."""
        rows = _bundled("cheerful", "agreeable", "formal")[: self.size(count, least)]
        return [(asked, f"Arrr, matey! {plain}", plain) for asked, _, plain in rows]

    @contextmanager
    def cold(self) -> Iterator[None]:
        """With no fit, calibration or check in the cache."""
        with mock.patch.dict(os.environ, INTERV_CACHE=str(self.new())):
            yield


def _bundled(*behaviours: str) -> list[tuple[str, ...]]:
    """Each prompt, with its positive and its negative reply."""
    files = [BUNDLED / f"pairs/{name}.tsv" for name in behaviours]
    return pl.concat(pl.read_csv(file, separator="\t", quote_char=None) for file in files).rows()


def cpu_seconds() -> float:
    """User and system time, of this process and of those that it has waited for."""
    return sum(os.times()[:4])


clock: Callable[[], float] = time.perf_counter  # --cpu makes it `cpu_seconds`


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = clock()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return clock() - started, result


def command(
    words: list[Any], settings: dict[str, Any], checkout: Path | None = None, statuses: Sequence[int] = (0,)
) -> tuple[float, float]:
    """Seconds and peak GB of `interv` in a new process. The peak is as Linux records it."""
    # A child's getrusage would start from this process's peak.
    program = """import atexit, re
from interv_cli.main import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]))
main()"""
    env = os.environ | ({"PYTHONPATH": f"{checkout}:{checkout / 'cli'}"} if checkout else {})
    typed = [sys.executable, "-P", "-c", program, *map(str, words), *flags(settings)]
    seconds, done = timed(lambda: subprocess.run(typed, env=env, capture_output=True, text=True, check=False))
    if done.returncode not in statuses:
        raise RuntimeError(f"interv {words[0]} ended with status {done.returncode}: {done.stderr[-2000:]}")
    return seconds, int(done.stdout.split()[-1]) * 1024 / 1e9


def header(*names: str) -> None:
    print()
    line(*names)
    line(*["---"] * len(names))


def line(*cells: Any) -> None:
    shown = [f"{cell:.{2 if cell < 10 else 1}f}" if isinstance(cell, float) else cell or "" for cell in cells]
    print(f"| {' | '.join(map(str, shown))} |", flush=True)
