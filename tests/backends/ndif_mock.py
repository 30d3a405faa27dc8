"""A stand-in for NDIF's API on loopback, for the faults and keys that the real test server can't be given.

It runs each job's real payload on a tiny model, in order, when a client polls.
"""

import io
import json
import threading
import traceback
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version

import torch
import zstandard


def deployed(model, pinned=False, **changes):
    named = json.dumps({"repo_id": model, "revision": None, "task": "text-generation"})
    key = f"nnsight.modeling.transformers.TransformersModel:{named}"
    running = {"deployment_level": "HOT", "application_state": "RUNNING", "dtype": "float32"}
    return {"repo_id": model, "model_key": key, "pinned": pinned} | running | changes


class MockNdif:
    def __init__(self, model=None, hosted=()):
        self.model, self.hosted = model, list(hosted)
        self.packages = {name: version(name) for name in ("nnsight", "transformers")}
        self.keys = None  # the valid ones, on a server that checks keys
        self.payloads, self.queue, self.responses, self.files = [], [], {}, {}
        self.models, self.refuses = [], {}  # each job's model key, and the error for a model
        self.ran, self.most_queued, self.keys_sent_to_storage = [], 0, []
        self.paused = False
        self.runtime = None  # the seconds that each job is said to have run
        self.most_bytes, self.too_large, self.refused = 2**20, 413, []  # and the status for a larger upload
        self.outages = 0  # how many of the next requests get a 503
        self.fail = lambda work: None  # the error for a job with these calls' arguments
        self.tamper = lambda saved: saved
        self.on_poll = lambda: None
        self.http = HTTPServer(("127.0.0.1", 0), _Handler)
        self.http.mock = self
        self.host = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.http.shutdown()
        self.http.server_close()

    def get(self, path, key):
        name = path.rpartition("/")[2]
        if path == "/status":
            return 200, {"deployments": dict(enumerate(self.hosted))}
        if path == "/env":
            return 200, {"packages": self.packages}
        if path.startswith("/files/"):
            self.keys_sent_to_storage += [key] if key else []
            return (200, self.files[name]) if name in self.files else (403, b"Request has expired")
        self.on_poll()
        if self.queue and not self.paused:
            self.run_next()
        return (200, self.responses[name]) if name in self.responses else (404, {"detail": "No response."})

    def post(self, form, key):
        envelope, payload = form
        if len(payload or b"") > self.most_bytes:
            self.refused.append(len(payload))
            return self.too_large, b"Too large"
        if self.keys is not None and not key:
            return 401, {"detail": "Missing or invalid API key."}
        if self.keys is not None and key not in self.keys:
            return 400, {"detail": f"Invalid API key format: '{key}'."}
        if payload is None or not json.loads(envelope):
            return 422, {"detail": "Field required"}
        job = str(len(self.payloads))
        self.payloads.append(payload)
        self.models.append(json.loads(envelope)["model_key"])
        self.queue.append(job)
        self.most_queued = max(self.most_queued, len(self.queue))
        self.responses[job] = {"id": job, "status": "QUEUED"}
        return 200, {"id": job, "status": "RECEIVED"}

    def run_next(self):
        from nnsight.schema.request import RequestModel
        from nnsight.tracing.tracer import dec, inc

        job = self.queue.pop(0)
        self.responses[job]["meta"] = self.runtime and {"runtime": self.runtime}
        for model, error in self.refuses.items():
            if f'"{model}"' in self.models[int(job)]:
                self.responses[job] |= {"status": "ERROR", "description": error}
                return
        tracer = RequestModel.deserialize(
            self.payloads[int(job)], self.model._remoteable_persistent_objects(), compress=True
        )
        scope = tracer.info.frame.f_locals
        work = [args for _, args in scope["work"][1:]]
        if error := self.fail(work):
            self.responses[job] |= {"status": "ERROR", "description": error}
            return
        inc()
        try:
            tracer.execute(tracer.info.code)
        except Exception:
            self.responses[job] |= {"status": "ERROR", "description": traceback.format_exc()}
            return
        finally:
            dec()
        self.ran.append(work)
        file = io.BytesIO()
        torch.save(self.tamper({"results": scope["results"]}), file)
        self.files[job] = zstandard.compress(file.getvalue())
        self.responses[job] |= {"status": "COMPLETED", "data": f"{self.host}/files/{job}"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(self.server.mock.get, self.path)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        form = BytesParser().parsebytes(
            f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body
        )
        parts = {part.get_param("name", header="Content-Disposition"): part for part in form.walk()}
        found = [parts[name].get_payload(decode=True) if name in parts else None for name in ("data", "blob")]
        self.answer(self.server.mock.post, found)

    def answer(self, respond, argument):
        if self.server.mock.outages > 0:
            self.server.mock.outages -= 1
            status, body = 503, {"detail": "Service temporarily unavailable"}
        else:
            status, body = respond(argument, self.headers["ndif-api-key"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *args):
        pass
