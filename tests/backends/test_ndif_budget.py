"""The real requests of the paper's Llama experiments, for models of Llama's shape with no weights.

The server's results are random, with the right shapes. Nothing can be downloaded for Llama's tokenizer, so
GPT-2's stands in.
"""

import io
import json
import shutil

import pytest
import torch
import zstandard
from transformers import AutoTokenizer, LlamaConfig

import interv
from interv.artifacts import published
from interv.backends.ndif import limits
from interv.backends.ndif.backend import NdifBackend
from interv.engine.evaluate import evaluate
from interv.engine.job_estimate import estimated_jobs
from interv.judges.check import LEAST_AUC
from interv.methods.pseudoinverse import SMALL_BYTES
from tests.artifacts.hub import put_instruct_sae
from tests.backends.ndif_mock import deployed
from tests.behaviours.obedient import TEMPLATE
from tests.support import GPT2, ROOT

pytestmark = pytest.mark.slow
SHAPES = {"8B": (4096, 32, 32, 14336), "70B": (8192, 80, 64, 28672)}
SPECS = sorted(path.name for path in (ROOT / "experiments/paper").glob("*llama*.toml"))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    tokenizer, folders = AutoTokenizer.from_pretrained(GPT2), {}
    for name, shape in SHAPES.items():
        sizes = zip(
            ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
            shape,
            strict=True,
        )
        config = LlamaConfig(
            **dict(sizes), num_key_value_heads=8, vocab_size=128256, max_position_embeddings=8192
        )
        config.save_pretrained(folder := tmp_path_factory.mktemp(name))
        tokenizer.save_pretrained(folder)
        folders[name] = str(folder)
    return folders


def random_result(call, width):
    name, args = call.trace.__name__, call.args
    if name == "pooled":
        return torch.randn(len(args["layers"]), len(args["sentences"]), width)
    if name == "invert":
        tokens = next(r["args"]["tokens"] for r in args["__recipes__"])
        count = SMALL_BYTES // (4 * (width + 1))  # the most that are sent back and forth
        numbers = {"cutoff": torch.tensor(0.01), "count": torch.tensor(count), "error": torch.tensor(0.1)}
        return numbers | {"rows": torch.randn(len(tokens), width), "dropped": torch.randn(width, count)}
    if name == "contrast":
        peaks = torch.rand(len(args["sentences"]), 1)
        return {
            "features": torch.randint(65536, (1,)),
            "selective": torch.tensor([True]),
            "peaks": peaks,
            "positions": peaks.long(),
        }
    if name == "fit_maps":  # at the highest rank
        shapes = {"read": (width, 16), "write": (16, width), "bias": (width,), "penalty": (), "explained": ()}
        return {f"{n}.{part}": torch.rand(shape) for n in args["layers"] for part, shape in shapes.items()}
    if name == "prove_components":
        return {"branch": torch.ones(len(args["sites"]), dtype=torch.bool)}
    if name == "calibrate":
        return [
            {"terms": torch.tensor([[0.0], [0.0], [1.0]]), "scale": torch.tensor(1.0)}
            for _ in args["requests"]
        ]
    if "batch" in args:
        batch = args["batch"]
        rows, conditions = len(batch["prompt_of_row"]), int(batch["condition_of_row"].max()) + 1
        return {
            "tokens": torch.randint(256, 20_000, (rows, batch["steps"])),
            "length": torch.full((rows,), batch["steps"]),
            "probability": torch.rand(rows, len(batch["tracked"])),
            "distance": torch.rand(rows),
            "total": torch.rand(rows),
            "direction": torch.ones(conditions, width),
        }
    return torch.rand(len(args["rows"]), *[10] * ("answers" in args)) / 10


@pytest.fixture
def pretend(ndif, monkeypatch, tmp_path):
    """`pretend(model)` makes the server answer for it, under the public limit."""
    monkeypatch.setenv("INTERV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(limits, "OWN_BYTES", limits.PUBLIC_BYTES)
    monkeypatch.setattr("interv.backends.ndif.backend.check_proof", lambda *_: None)
    built, request = {}, NdifBackend.request

    def recording(backend, calls):
        payload = request(backend, calls)
        built[payload] = [random_result(call, backend.checkpoint.width) for call in calls]
        return payload

    def run_next():
        job, file = ndif.queue.pop(0), io.BytesIO()
        torch.save(
            {"results": [{"dtype": "bfloat16", "errors": {}}, *built.pop(ndif.payloads[int(job)])]}, file
        )
        ndif.files[job] = zstandard.compress(file.getvalue(), 1)
        ndif.responses[job] |= {"status": "COMPLETED", "data": f"{ndif.host}/files/{job}"}

    monkeypatch.setattr(NdifBackend, "request", recording)
    ndif.run_next = run_next
    return lambda model: ndif.hosted.append(deployed(model))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spec", SPECS)
def test_every_request_of_a_llama_spec_is_under_1_mb(
    llama, pretend, ndif, hub, monkeypatch, tmp_path, spec, shape
):
    model, (width, layers, *_) = llama[shape], SHAPES[shape]
    pretend(model)
    # The client reads neither file, so neither need have its real size.
    release, sae_id = put_instruct_sae(hub, width, 65536, stored=(2, 2)).split(":")
    lens = hub.folder(f"spaces/{published.LENS_SPACE}/lens/llama")
    (lens / "params.pt").write_bytes(b"unread")
    config = {"base_model_name_or_path": model, "d_model": width, "num_hidden_layers": layers}
    (lens / "config.json").write_text(json.dumps(config))
    entry = {"tuned_lens": "llama", "sae": [{"release": release, "id": sae_id, "layers": [25, 25]}]}
    monkeypatch.setitem(published._data()["checkpoints"], model, entry)

    found = {}

    def unread(store, plan, backend, *_):
        """The last stage's jobs, with the side effects. Reading their rows would take minutes."""
        tasks = [plan.task, *plan.side_effects]
        for task in tasks:
            monkeypatch.setattr(type(task), "read", lambda task, rows, result: len(rows))
        counts = evaluate(backend, plan.conditions, tasks, plan.spec.seed)
        found.update(plan=plan, rows=sum(rows for task, rows in counts if task is plan.task))
        raise InterruptedError

    monkeypatch.setattr("interv.pipeline._evaluate", unread)
    with pytest.raises(InterruptedError):
        interv.sweep(
            ROOT / "experiments/paper" / spec,
            remote=model,
            allow_transfer=True,
            judge="none",
            out=tmp_path / "run",
        )

    plan, rows = found["plan"], found["rows"]
    sizes = [len(payload) for payload in ndif.payloads]
    print(f"{spec}, {shape}: {rows:,} rows in {len(sizes)} requests of at most {max(sizes) / 1e6:.2f} MB")
    assert max(sizes) < 1e6 and not ndif.refused
    assert rows >= 210 * sum(c.goal == "promote" for c in plan.conditions) > 0
    assert len(plan.topics) == (10 if "topics" in spec else 3)
    methods = {condition.method for condition in plan.conditions}
    assert {"logit-lens", "tuned-lens", "probe"} <= methods and ("sae" in methods) == ("llama3" in spec)
    assert set(hub.downloads) <= {"cfg.json", "config.json"}
    assert len(sizes) < 10 + rows / 2000


@pytest.mark.parametrize("shape", SHAPES)
def test_the_default_sweep_with_the_papers_judge_takes_seven_jobs(
    llama, pretend, ndif, monkeypatch, tmp_path, shape
):
    pretend(llama[shape])
    monkeypatch.setattr("interv.judges.select.PAPERS_JUDGE", llama[shape])
    for name, value in {
        "LEAST_AUC": dict.fromkeys(LEAST_AUC, 0),
        "LEAST_GAP": -10,
        "MOST_FAILED": 0.9,
    }.items():
        monkeypatch.setattr(f"interv.judges.check.{name}", value)
    run = interv.sweep(remote=llama[shape], out=tmp_path / "run")
    print(f"{shape}: {len(run.generations):,} rows, MB:", [round(len(p) / 1e6, 2) for p in ndif.payloads])
    assert run.info.judge.name == llama[shape]
    assert sum(estimated_jobs(interv.plan_sweep(remote=llama[shape])).values()) == 7
    assert len(ndif.payloads) <= 7 and max(map(len, ndif.payloads)) < 1e6


@pytest.mark.parametrize("shape", SHAPES)
def test_distill_linears_requests_are_under_1_mb(llama, pretend, ndif, tmp_path, shape):
    model = str(shutil.copytree(llama[shape], tmp_path / "chat"))
    (tmp_path / "chat/chat_template.jinja").write_text(TEMPLATE)
    pretend(model)
    random, decode = torch.Generator().manual_seed(0), AutoTokenizer.from_pretrained(GPT2).decode
    texts = [decode(torch.randint(256, 20_000, (40,), generator=random)) for _ in range(192)]
    run = interv.sweep(
        remote=model,
        method="distill-linear",
        topic="pirate",
        chat=True,
        pairs=[(f"Arrr, matey! {one}", other) for one, other in zip(texts[:96], texts[96:], strict=True)],
        max_prompts=64,
        judge="none",
        side_effects=False,
        out=tmp_path / "run",
    )
    print(f"{shape}, MB:", [round(len(payload) / 1e6, 2) for payload in ndif.payloads])
    assert len(run.generations.filter(method="distill-linear")) == 4 * 64
    assert [fit.evidence["rank"] for fit in run.info.fits] == [16] * SHAPES[shape][1]
    assert max(map(len, ndif.payloads)) < 1e6 and not ndif.refused
