"""An lm-eval task, group or tag: finding it before any model runs, and reading its scores."""

from __future__ import annotations

import importlib.util
import io
import math
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from interv._util import cache, progress
from interv.errors import InputError, suggest
from interv.models.sources import one_line
from interv.spec.sweep import Spec

_BOOTSTRAP = 1000  # samples, for the error of a metric that isn't a mean


class Benchmark(NamedTuple):
    name: str
    loaded: dict[str, Any]  # lm-eval's tasks and groups
    limit: int | None
    digest: str  # of all that decides its scores, but for the model


def open_benchmarks(spec: Spec) -> list[Benchmark]:
    if not spec.harness:
        return []
    if spec.remote:
        raise InputError(
            "--harness runs lm-eval's own model here, and can't run on NDIF. Drop it, or use --model. To "
            "score one edit from NDIF, save it and run `interv sweep -i FOLDER --model NAME --harness TASK`."
        )
    if not importlib.util.find_spec("lm_eval"):
        raise InputError("--harness needs lm-eval. In interv's folder, run `pip install '.[harness]'`.")
    found = [_open(name, spec.harness_limit) for name in spec.harness]
    tasks = [task for benchmark in found for task in benchmark.loaded["tasks"]]
    if twice := next((task for task in tasks if tasks.count(task) > 1), None):
        raise InputError(f"--harness names the task {twice} twice. Drop one, or rename it in its file.")
    return found


def scores(benchmark: Benchmark, model: Any, chat: bool) -> list[dict[str, Any]]:
    """A row for each task and metric. A group that has metrics of its own stands for its tasks."""
    from lm_eval import evaluate

    with _as_lm_eval_runs():
        _seed_examples(benchmark.loaded)
        found = evaluate(
            model,
            benchmark.loaded,
            limit=benchmark.limit,
            bootstrap_iters=_BOOTSTRAP,
            apply_chat_template=chat,
            fewshot_as_multiturn=chat,
        )
    children = found["group_subtasks"]
    tops = [name for name in found["results"] if not any(name in own for own in children.values())]
    return [row for name in tops for row in _rows(found, name)]


def _open(name: str, limit: int | None) -> Benchmark:
    progress.say(f"Loading the lm-eval task {name}")
    path = Path(name).expanduser()
    is_file = path.suffix in (".yaml", ".yml")
    if is_file and not path.is_file():
        raise InputError(f"{path} doesn't exist. Give --harness an lm-eval task's name, or its YAML file.")
    try:
        # Even for a local file, `datasets` would tell its makers' server of the load.
        with _as_lm_eval_runs(), patch("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False):
            text = path.read_text(encoding="utf-8") if is_file else ""
            loaded = _load(name, path, text)
            _seed_examples(loaded)
            parts = [_requests(task, limit) for task in loaded["tasks"].values()]
    except InputError:
        raise
    except Exception as error:  # its file, its templates and the Hub raise many kinds
        raise InputError(
            f"Can't load the lm-eval task {name}: {type(error).__name__}: {one_line(error).rstrip('.')}. "
            "Check its file and its data, which most tasks fetch from the Hub."
        ) from None
    modules = [path.with_name(f"{module}.py") for module in re.findall(r"!function +(\w+)\.", text)]
    code = [cache.file_digest(module) for module in modules if module.is_file()]
    digest = cache.digest(version("lm_eval"), text, code, parts)
    return Benchmark(
        next(iter(loaded["groups"] or loaded["tasks"])) if is_file else name, loaded, limit, digest
    )


def _load(name: str, path: Path, text: str) -> dict[str, Any]:
    """`text` is that of its file, if it has one."""
    from lm_eval.tasks import TaskManager

    if group := re.search(r"(?m)^group: *['\"]?([^\s'\"]+)", text):  # its tasks are lm-eval's, or beside it
        return TaskManager(include_path=path.parent).load(group[1])
    if text:
        return TaskManager(include_defaults=False).load(str(path))  # listing lm-eval's own takes seconds
    manager = TaskManager()
    if name not in manager.all_tasks:
        raise InputError(
            f"lm-eval has no task {name!r}.{suggest(name, manager.all_tasks)} `lm-eval ls tasks` lists them. "
            "For your own, give its YAML file."
        )
    return manager.load(name)


def _requests(task: Any, limit: int | None) -> str:
    """A digest of the task's settings, and of each item with the prompts that it makes."""
    if task.config.unsafe_code or getattr(task, "MULTIMODAL", False):
        does = "runs the code that a model writes" if task.config.unsafe_code else "isn't only text"
        raise InputError(f"The task {task.task_name} {does}, so --harness won't run it. Choose another.")
    task.build_all_requests(limit=limit)
    settings = re.sub(r" at 0x\w+", "", repr(task.dump_config() | {"metadata": None}))
    return cache.digest(settings, [repr((request.args, request.doc)) for request in task.instances])


def _seed_examples(loaded: dict[str, Any]) -> None:
    """So that every condition sees the examples that lm-eval's command would draw."""
    for task in loaded["tasks"].values():
        task.set_config("num_fewshot", task.get_config("num_fewshot") or 0)
        task.set_fewshot_seed(1234)


@contextmanager
def _as_lm_eval_runs() -> Iterator[None]:
    """With its command's seeds, which are then put back, and without its progress bars."""
    import torch

    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            random.seed(0)
            np.random.seed(1234)
            torch.manual_seed(1234)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _rows(found: dict[str, Any], name: str) -> list[dict[str, Any]]:
    own, samples, rows = found["results"][name], _samples(found, name), []
    for key, score in own.items():
        metric, comma, kept = key.partition(",")  # `kept` is the filter that picks a reply's answer
        if not comma or metric.endswith("_stderr") or not _is_number(score):
            continue
        values = [sample[metric] for sample in samples if sample["filter"] == kept and metric in sample]
        is_mean = values and all(map(_is_number, values)) and math.isclose(np.mean(values), score)
        stderr = own.get(f"{metric}_stderr,{kept}")
        rows.append(
            {
                "task": name,
                "metric": metric if kept == "none" else f"{metric} ({kept})",
                "higher_is_better": found["higher_is_better"].get(name, {}).get(metric),
                "items": len(values),
                "score": float(score),
                "stderr": float(stderr) if _is_number(stderr) else None,
                "values": list(map(float, values)) if is_mean else None,
            }
        )
    return rows or [row for child in found["group_subtasks"].get(name, ()) for row in _rows(found, child)]


def _samples(found: dict[str, Any], name: str) -> list[dict[str, Any]]:
    if name in found["samples"]:
        return found["samples"][name]
    return [sample for child in found["group_subtasks"][name] for sample in _samples(found, child)]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)
