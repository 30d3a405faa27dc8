"""Speed and memory of every feature, through each interface, beside a baseline in the same run.

From the repository's root, once the models are downloaded:

    python -m experiments.benchmark [races] [features] [commands] [sandbox] [--only NAME]

`make install` brings the peers.
"""

import argparse
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from experiments.benchmark import commands, features, inputs, races, sandbox
from experiments.benchmark.inputs import Setup

PARTS = {"races": races.run, "features": features.run, "commands": commands.run, "sandbox": sandbox.run}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="default: all; sandbox needs --ndif")
    parser.add_argument("--only", nargs="+", default=[], help="the lines whose names hold one of these")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--chat-model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layer", type=int, default=9, help="of --model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--scale", type=float, default=1, help="of each input's size")
    parser.add_argument("--cpu", action="store_true", help="give CPU seconds, for a machine that is busy")
    parser.add_argument("--ndif", help="a server on this machine, as from `tests/ndif_server/server up`")
    parser.add_argument(
        "--before", type=Path, help="a checkout of another version, to time whole commands in"
    )
    given = vars(parser.parse_args(argv))
    parts = given.pop("parts") or list(PARTS)
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"there is no part called {min(unknown)}")
    if given.pop("cpu"):
        inputs.clock = inputs.cpu_seconds
    if given["ndif"]:
        if urlsplit(given["ndif"]).hostname not in ("127.0.0.1", "localhost"):
            parser.error("--ndif must be on this machine: a shared service is no place for a benchmark")
        os.environ["NDIF_HOST"] = given["ndif"]
    with tempfile.TemporaryDirectory() as folder:
        for part in parts:
            PARTS[part](Setup(**given, folder=Path(folder)))


if __name__ == "__main__":
    main()
