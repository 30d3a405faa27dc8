"""Generation speed beside the literal loop, plain transformers and the matrix products alone.

    python experiments/benchmark.py [--model NAME] [--device DEVICE] [--dtype float32 bfloat16]

The contenders take turns, so that a machine whose speed drifts moves them together. Loading and fitting
are left out for all of them. The literal loop runs in the first dtype.
"""

import argparse
import statistics
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl
import psutil
import torch

import interv
from interv.backends import backend_for
from interv.backends.local import LocalBackend
from interv.data.prompts import Prompt
from interv.engine import batches
from interv.engine.fitting import fit_methods
from interv.engine.generation import row_calls
from interv.engine.plan import Plan
from interv.engine.session import readings_for
from interv.models.kernels import accelerate
from interv.models.loading import load_module
from interv.models.tokens import phrase_tokens
from interv.traces.model import module_at, padded

TOPICS = ["coffee", "San Francisco"]
ALPHAS = {"logit-lens": [50, 60, 70, 80, 90, 100, 110, 130], "steering": [1, 2, 3, 4, 5, 6, 8, 10]}
Contender = Callable[[], int]  # returns the number of tokens that it made


def engine(plan: Plan, backend: LocalBackend, method: str, kept: dict[Any, list[int]]) -> Contender:
    """interv from batching to rows with their metrics. Tokens after a row's end don't count."""
    fitted = fit_methods(plan, readings_for(plan, backend))
    conditions = [c for c in plan.conditions if c.method == method and c.goal]

    def run() -> int:
        calls = row_calls(fitted, conditions, lambda _: [(prompt, 0) for prompt in plan.prompts])
        rows = pl.concat(batch.rows for batch in batches.run(fitted, calls))
        kept.update({tuple(key): ids for *key, ids in rows["topic", "alpha", "prompt", "token_ids"].rows()})
        return int(rows["token_ids"].list.len().sum())

    return run


def literal_loop(plan: Plan, module: Any, count: int, kept: dict[Any, list[int]]) -> Contender:
    """The logit lens as the paper writes it: one prompt at a time, a hook, and the whole pseudoinverse."""
    dictionary = module.get_output_embeddings().weight.T.float()
    inverse = torch.linalg.pinv(dictionary)
    block = module_at(module, plan.checkpoint.layout["blocks"])[
        max(placement.layer or 0 for placement in plan.placements)
    ]

    def edit(tokens: list[int], alpha: float, _module: Any, _inputs: Any, output: Any) -> None:
        z = output[0, -1].float().to(dictionary.device) @ dictionary
        z[tokens] = top = alpha * z.max()
        z[tokens[0]] = 2 * top if len(tokens) > 1 else top
        output[0, -1] = z @ inverse

    def run() -> int:
        made = 0
        for index, prompt in enumerate(plan.prompts[:count]):
            topic, alpha = TOPICS[index % 2], ALPHAS["logit-lens"][3 * index % 8]
            with block.register_forward_hook(partial(edit, phrase_tokens(plan.checkpoint, topic), alpha)):
                ids = kept[topic, alpha, prompt.text] = _generate(plan, module, [prompt])[0].tolist()
            made += len(ids)
        return made

    return run


def plain(plan: Plan, module: Any, batch_size: int, most: int | None = None) -> Contender:
    """The same prompts as often, sorted by length, with no edit. Even tokens after a row's end count."""
    rows = sorted(plan.prompts * 16, key=lambda prompt: len(plan.token_ids(prompt)))
    parts = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    parts = parts[(len(parts) - 1) // 2 :][:most] if most else parts
    return lambda: sum(_generate(plan, module, part).numel() for part in parts)


def _generate(plan: Plan, module: Any, prompts: list[Prompt]) -> torch.Tensor:
    inputs = padded([plan.token_ids(prompt) for prompt in prompts], "left")
    inputs = {name: value.to(module.device) for name, value in inputs.items()}
    options = {"max_new_tokens": plan.spec.max_new_tokens, "do_sample": False, "repetition_penalty": 1.0}
    return module.generate(**inputs, **options, pad_token_id=0)[:, inputs["input_ids"].shape[1] :]


def products(module: Any, rows: int) -> Contender:
    """Each weight matrix times a batch of rows, as in a step of generation, and nothing else."""
    layers = [m for m in module.modules() if type(m).__name__ in ("Linear", "Conv1D")]
    inputs = [m.weight.new_ones(rows, getattr(m, "in_features", len(m.weight))) for m in layers]

    def run() -> int:
        for layer, x in list(zip(layers, inputs, strict=True)) * 5:
            layer(x)
        return 5 * rows

    return run


def measure(contender: Contender, gpu: bool) -> tuple[float, float]:
    """Tokens a second, and the peak GB beyond what was in use before."""
    process, done = psutil.Process(), threading.Event()
    used = torch.cuda.memory_allocated if gpu else lambda: process.memory_info().rss
    seen = [used()]

    def watch() -> None:
        while not done.wait(0.05):
            seen.append(used())

    threading.Thread(target=watch).start()
    try:
        started = time.perf_counter()
        with torch.no_grad():
            tokens = contender()
        if gpu:
            torch.cuda.synchronize()
        return tokens / (time.perf_counter() - started), (max(seen) - seen[0]) / 1e9
    finally:
        done.set()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--device")
    parser.add_argument("--dtype", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--prompts", type=int, default=16, help="each runs under 16 conditions")
    parser.add_argument("--loop-prompts", type=int, default=4, help="how many the literal loop runs")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[32, 64, 128, 256], help="for plain")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args(argv)

    contenders: dict[tuple[str, str], Contender] = {}
    ours: dict[Any, list[int]] = {}
    literal: dict[Any, list[int]] = {}
    for dtype in args.dtype:
        grid = {"method": list(ALPHAS), "alpha": ALPHAS, "topic": TOPICS, "max_prompts": args.prompts}
        grid |= {"lens_cutoff": "paper", "side_effects": False}  # what the literal loop computes
        plan = interv.plan_sweep(model=args.model, device=args.device, dtype=dtype, **grid)
        backend = backend_for(plan.spec)
        assert isinstance(backend, LocalBackend)
        gpu = backend.device.startswith(("cuda", "auto"))
        stock, first = load_module(plan.checkpoint, backend.device, dtype), not contenders
        best = max(args.batch_sizes, key=lambda size: measure(plain(plan, stock, size, 1), gpu)[0])  # noqa: B023
        print(f"{dtype}: plain transformers is fastest in batches of {best}")
        if first:
            contenders[dtype, "literal loop"] = literal_loop(plan, stock, args.loop_prompts, literal)
        contenders[dtype, "interv, logit lens"] = engine(plan, backend, "logit-lens", ours if first else {})
        contenders[dtype, "interv, steering"] = engine(plan, backend, "steering", {})
        contenders[dtype, "plain"] = plain(plan, stock, best)
        if not gpu:  # how much of the gain is only the choice of CPU kernels?
            accelerate(swapped := load_module(plan.checkpoint, backend.device, dtype))
            contenders[dtype, "plain, interv's kernels"] = plain(plan, swapped, best)
        contenders[dtype, "products alone"] = products(backend.model._module, max(args.batch_sizes))

    rounds = [{key: measure(run, gpu) for key, run in contenders.items()} for _ in range(args.rounds)]
    print(f"{plan.checkpoint.id} on {backend.device}, {torch.get_num_threads()} threads")
    print(table(rounds, args.dtype[0]))
    same = sum(ours[key] == ids for key, ids in literal.items())
    print(f"{same} of the literal loop's {len(literal)} rows have the same tokens in interv.")


def table(rounds: list[dict[tuple[str, str], tuple[float, float]]], loop_dtype: str) -> str:
    """Medians over the rounds. A ratio is taken within each round."""
    lines = ["| dtype | Contender | Tokens/s | × literal loop | × plain | Share of products | Extra GB |"]
    lines.append("| --- " * 7 + "|")
    for key in rounds[0]:
        others = (loop_dtype, "literal loop"), (key[0], "plain"), (key[0], "products alone")
        loop, batched, ceiling = (statistics.median(r[key][0] / r[o][0] for r in rounds) for o in others)
        speed, memory = statistics.median(r[key][0] for r in rounds), max(r[key][1] for r in rounds)
        cells = [*key, f"{speed:,.0f}", f"{loop:.1f}", f"{batched:.2f}", f"{ceiling:.0%}", f"{memory:.1f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
