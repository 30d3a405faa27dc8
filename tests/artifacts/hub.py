"""A stand-in for the Hub on loopback, and random artifacts on it in each release's layout."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

TOKEN = "hf_token_for_tests"


class Hub:
    """Serves the files under `root`/REPO. A change makes a new commit, and the old one is gone."""

    def __init__(self, root):
        self.root, self.private, self.downloads, self.requests = root, set(), [], []
        self.rate_limited = 0  # how many of the next requests get a 429
        self.swap = lambda body: body  # what is sent in place of a file
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self.http.hub = self
        self.host = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.http.shutdown()
        self.http.server_close()

    def folder(self, path):
        (self.root / path).mkdir(parents=True, exist_ok=True)
        return self.root / path

    def files(self, repo):
        return sorted(
            str(p.relative_to(self.root / repo)) for p in (self.root / repo).rglob("*") if p.is_file()
        )

    def commit(self, repo):
        stamps = [(name, (self.root / repo / name).stat().st_mtime_ns) for name in self.files(repo)]
        return hashlib.sha1(repr(stamps).encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        hub.requests.append((self.command, self.path))
        if hub.rate_limited:
            hub.rate_limited -= 1
            return self.answer(429, {})
        if named := re.fullmatch(r"/api/models/([^/]+/[^/?]+).*", self.path):
            if self.may_read(repo := named[1]):
                files = [{"rfilename": name} for name in hub.files(repo)]
                self.answer(200, {"id": repo, "private": repo in hub.private, "siblings": files})
            return
        if not (named := re.fullmatch(r"/(.+?)/resolve/(\w+)/(.+)", unquote(self.path))):
            return self.answer(404, {})
        repo, revision, file = named.groups()
        if not self.may_read(repo):
            return
        path, commit = hub.root / repo / file, {"X-Repo-Commit": hub.commit(repo)}
        if revision not in ("main", hub.commit(repo)):
            return self.answer(404, {}, {"X-Error-Code": "RevisionNotFound"})
        if not path.is_file():
            return self.answer(404, {}, commit | {"X-Error-Code": "EntryNotFound"})
        body, small = path.read_bytes(), path.suffix in (".json", ".jsonl")
        if part := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            return self.answer(206, body[int(part[1]) : int(part[2]) + 1])
        if self.command == "GET":
            hub.downloads.append(path.name)
        etag = (hashlib.sha1 if small else hashlib.sha256)(body).hexdigest()
        self.answer(200, body if small else hub.swap(body), commit | {"ETag": f'"{etag}"'})

    do_HEAD = do_GET

    def do_POST(self):
        hub, body = self.server.hub, self.rfile.read(int(self.headers["Content-Length"]))
        hub.requests.append((self.command, self.path))
        if not self.signed_in():
            return self.answer(401, {"error": "Invalid credentials"})
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            repo = f"{asked['organization']}/{asked['name']}"
            if (hub.root / repo).exists():
                return self.answer(409, {"error": "Exists", "url": f"{hub.host}/{repo}"})
            hub.folder(repo)
            if asked.get("private") or asked.get("visibility") == "private":
                hub.private.add(repo)
            return self.answer(200, {"url": f"{hub.host}/{repo}"})
        repo, action = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main.*", self.path).groups()
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer(200, {"files": [file | mode for file in json.loads(body)["files"]]})
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                path = hub.root / repo / line["value"]["path"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(base64.b64decode(line["value"]["content"]))
        commit = hub.commit(repo)
        self.answer(200, {"commitUrl": f"{hub.host}/{repo}/commit/{commit}", "commitOid": commit})

    def signed_in(self):
        return self.headers["Authorization"] == f"Bearer {TOKEN}"

    def may_read(self, repo):
        hub = self.server.hub
        if (hub.root / repo).is_dir() and (repo not in hub.private or self.signed_in()):
            return True
        self.answer(401, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"})
        return False

    def answer(self, status, body, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def using(hub, cache):
    """This process knows no other Hub, and has no token."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "ENDPOINT", hub.host)
        patch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.host + "/{repo_id}/resolve/{revision}/{filename}"
        )
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_TOKEN_PATH", str(cache / "no token"))
        patch.delenv("HF_TOKEN", raising=False)
        yield hub


@pytest.fixture
def hub(tmp_path):
    with using(Hub(tmp_path / "hub"), tmp_path / "downloads") as started:
        yield started
        started.close()


def _random(dtype=torch.float32, **shapes):
    generator = torch.Generator().manual_seed(0)
    found = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return {name: (t * (min(t.shape) ** -0.5 if t.ndim > 1 else 0.3)).to(dtype) for name, t in found.items()}


def _linears(width, features, dtype=torch.float32):
    shapes = {"encoder.weight": (features, width), "decoder.weight": (width, features)}
    return _random(dtype, **shapes, **{"encoder.bias": (features,), "decoder.bias": (width,)})


def put_gpt2_sae(hub, block, width=32, features=24576):
    folder = hub.folder(f"jbloom/GPT2-Small-SAEs-Reformatted/blocks.{block}.hook_resid_pre")
    config = {"model_name": "gpt2-small", "hook_point": f"blocks.{block}.hook_resid_pre", "d_in": width}
    (folder / "cfg.json").write_text(json.dumps(config | {"d_sae": features, "dtype": "torch.float32"}))
    weights = _random(W_enc=(width, features), W_dec=(features, width), b_enc=(features,), b_dec=(width,))
    save_file(weights, folder / "sae_weights.safetensors")
    return f"gpt2-small-res-jb:blocks.{block}.hook_resid_pre"


def put_gemma_scope(hub, layer):
    """sae-lens knows its shape, so it can't be small. All but a few features are zero."""
    from sae_lens.loading.pretrained_saes_directory import get_repo_id_and_folder_name

    name = "gemma-scope-2b-pt-res-canonical", f"layer_{layer}/width_16k/canonical"
    encoder = np.zeros((2304, 16384), np.float32)
    encoder[:, :8] = np.random.default_rng(0).normal(size=(2304, 8)) / 48
    small = {"b_enc": np.zeros(16384), "b_dec": np.ones(2304), "threshold": np.full(16384, 0.2)}
    folder = hub.folder("/".join(get_repo_id_and_folder_name(*name)))
    np.savez(folder / "params.npz", W_enc=encoder, W_dec=encoder.T, **small)
    return ":".join(name)


def put_llama_scope(hub, layer, width, features, stored=None):
    """`stored` is the shape of the weights, where they needn't match the config."""
    folder = hub.folder(f"fnlp/Llama3_1-8B-Base-LXR-8x/Llama3_1-8B-Base-L{layer}R-8x/checkpoints")
    config = {"d_model": width, "d_sae": features, "hook_point_in": f"blocks.{layer}.hook_resid_post"}
    config |= {"jump_relu_threshold": 0.35, "dataset_average_activation_norm": {"in": 3.0}}
    (folder.parent / "hyperparams.json").write_text(json.dumps(config))
    save_file(_linears(*stored or (width, features), torch.bfloat16), folder / "final.safetensors")
    return f"llama_scope_lxr_8x:l{layer}r_8x"


def put_instruct_sae(hub, width, features, stored=None):
    folder = hub.folder("Juliushanhanhan/llama-3-8b-it-res/blocks.25.hook_resid_post")
    config = {"model_name": "meta-llama/Meta-Llama-3-8B-Instruct", "hook_name": "blocks.25.hook_resid_post"}
    config |= {"architecture": "gated", "d_in": width, "d_sae": features, "dtype": "float32"}
    (folder / "cfg.json").write_text(json.dumps(config | {"apply_b_dec_to_input": False}))
    width, features = stored or (width, features)
    shapes = dict.fromkeys(["b_gate", "r_mag", "b_mag"], (features,))
    weights = _random(W_enc=(width, features), W_dec=(features, width), b_dec=(width,), **shapes)
    save_file(weights, folder / "sae_weights.safetensors")
    return "llama-3-8b-it-res-jh:blocks.25.hook_resid_post"


def put_goodfire(hub, width, features):
    """sae-lens knows its shape, so a test that reads these weights has to change that."""
    weights = {name.replace(".", "_linear."): tensor for name, tensor in _linears(width, features).items()}
    name = "Llama-3.1-8B-Instruct-SAE-l19"
    torch.save(weights, hub.folder(f"Goodfire/{name}") / f"{name}.pth")
    return "goodfire-llama-3.1-8b-instruct:layer_19"


def put_andyrdt(hub, layer, width, features, kind="BatchTopKSAE", model="meta-llama/Llama-3.1-8B-Instruct"):
    """As the dictionary_learning library saves each `kind`. The release's own is the default."""
    folder = hub.folder(f"andyrdt/saes-llama-3.1-8b-instruct/resid_post_layer_{layer}/trainer_1")
    trainer = {"dict_class": kind, "activation_dim": width, "dict_size": features, "k": 5, "layer": layer}
    config = {"trainer": trainer | {"lm_name": model}, "buffer": {"ctx_len": 1024}}
    (folder / "config.json").write_text(json.dumps(config))
    state = _linears(width, features)
    bias = state.pop("decoder.bias")
    if kind == "AutoEncoder":
        state["bias"] = bias
    elif kind == "GatedAutoEncoder":
        del state["encoder.bias"]
        state |= _random(**dict.fromkeys(["r_mag", "gate_bias", "mag_bias"], (features,)))
        state["decoder_bias"] = bias
    else:
        state |= {"b_dec": bias, "k": torch.tensor(5, dtype=torch.int), "threshold": torch.tensor(0.4)}
    torch.save(state, folder / "ae.pt")
    return f"llama-3.1-8b-instruct-andyrdt:resid_post_layer_{layer}_trainer_1"


def put_gemma_scope_2(hub, layer, width, features):
    folder = hub.folder(f"google/gemma-scope-2-27b-it/resid_post_all/layer_{layer}_width_16k_l0_big")
    config = {"architecture": "jump_relu", "model_name": "google/gemma-3-27b-it"}
    (folder / "config.json").write_text(json.dumps(config))
    weights = _random(w_enc=(width, features), w_dec=(features, width), b_enc=(features,), b_dec=(width,))
    save_file(weights | {"threshold": torch.linspace(0, 1, features)}, folder / "params.safetensors")
    return f"gemma-scope-2-27b-it-res-all:layer_{layer}_width_16k_l0_big"


def save_sparsify(run, module, model, width=32, **changes):
    """As sparsify's trainer leaves a run."""
    folder = run / module
    folder.mkdir(parents=True)
    (run / "config.json").write_text(json.dumps({"model": model, "sae": {"k": 6}}))
    config = {"activation": "topk", "expansion_factor": 4, "num_latents": 0, "k": 6, "d_in": width}
    (folder / "cfg.json").write_text(json.dumps(config | {"skip_connection": False} | changes))
    shapes = {"encoder.weight": (4 * width, width), "encoder.bias": (4 * width,)}
    save_file(_random(W_dec=(4 * width, width), b_dec=(width,), **shapes), folder / "sae.safetensors")
    return str(folder)
