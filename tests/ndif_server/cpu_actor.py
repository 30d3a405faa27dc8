"""CPU adapter for ndif 0.1.2, plugged in through NDIF_DEFAULT_MODEL_ACTOR_CLASS.

Only placement, time limits and the Hub's address change, and each job's cost is counted.
Queue, API, serialisation, execution and sandbox are stock.
A trusted request runs in-process; an untrusted one runs in the stock sandbox runner.
"""

import asyncio
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import ray
import torch
from ndif.services.ray.sandbox import host, protocol
from ndif.services.ray.sandbox.model import SandboxModelDeployment
from nnsight.modeling.huggingface import HuggingFaceModel


def record_frames():
    """A list that gets the size of each message to or from the sandbox."""
    sizes, send, receive = [], protocol.send_frame, protocol.recv_frame

    def sending(socket, data):
        sizes.append(len(data))
        send(socket, data)

    def receiving(socket):
        sizes.append(len(data := receive(socket)))
        return data

    protocol.send_frame, protocol.recv_frame = sending, receiving
    return sizes


def cpu_seconds(sandbox):
    """Of this process, which holds the model, and of the sandbox's."""
    return time.process_time() + sum(psutil.Process(sandbox.process.pid).cpu_times()[:2])


# With the stock claim of one CPU, the fourth model would wait for ever.
@ray.remote(num_cpus=0, max_restarts=-1)
class CPUActor(SandboxModelDeployment):
    @property
    def folder(self):
        return Path(json.loads(self.model_key.partition(":")[2])["repo_id"])

    def load_from_disk(self):
        torch.cuda.synchronize = lambda *a, **k: None  # called after every job
        self.gpu_mem_bytes_by_id = {}
        self.frames = record_frames()
        host.RUNNER_ENV += (
            "HF_HUB_OFFLINE",
            "HF_HUB_DISABLE_TELEMETRY",
            "AWS_EC2_METADATA_DISABLED",
            "SSL_CERT_FILE",
            "NDIF_HOST",
            "HF_ENDPOINT",
        )
        # A test's models use the stand-in for the Hub that this file names, with a cache that starts empty.
        for folder in self.folder.parents if self.folder.is_absolute() else ():
            if (folder / "hub-address").exists():
                os.environ["HF_ENDPOINT"] = (folder / "hub-address").read_text()
                os.environ["HF_HOME"] = str(folder / "server-hub-cache")
        host.spawn = partial(host.spawn, timeout=600)  # the stock 30 s is too short on a busy machine
        model = HuggingFaceModel.from_model_key(
            self.model_key, dispatch=True, dtype=self.dtype_name, device="cpu", **self.kwargs
        )
        model._module.requires_grad_(False)
        return model

    async def run(self, request):
        if os.environ.get("STRICT") == "1":  # what an ordinary API key gets, without needing Postgres
            request.trusted = False
        # A test sets the time limit of its own model's next job by leaving this file in the model's folder.
        limit = self.folder / "next-time-limit"
        usual = self.execution_timeout
        if limit.exists():
            while self.pool.ready.empty():  # or the job would time out before it had begun
                await asyncio.sleep(0.1)
            self.execution_timeout = float(limit.read_text())
            limit.unlink()
        try:
            await super().run(request)
        finally:
            self.execution_timeout = usual

    def before_payload(self, request, sandbox, seed):
        self.frames.clear()
        self.began = cpu_seconds(sandbox)

    def run_in_runner(self, request, seed):
        result = super().run_in_runner(request, seed)
        cost = {"bytes": sum(self.frames), "seconds": cpu_seconds(self.execution_sandbox) - self.began}
        (Path.home() / "last-job.json").write_text(json.dumps(cost))
        return result

    def interrupt(self):
        # The stock code can kill a worker thread that has already gone idle. That thread then
        # swallows the next job, which stays RUNNING for ever and blocks the model's queue.
        super().interrupt()
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
