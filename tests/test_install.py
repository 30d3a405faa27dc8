"""Installed away from the checkout, the package holds everything that a sweep needs."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_sweep(tiny, tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this isn't a git checkout")
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, package)
    assert {path.name for path in site.iterdir() if "." not in path.name} == {"bin", "interv", "interv_cli"}

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import interv; print(interv.__file__)", **away)
    small = ["--model", tiny(), "--max-prompts", 2, "--max-new-tokens", 4, "--strength", 1]
    run(site / "bin/interv", "sweep", *small, "--judge", "builtin" if source == "wheel" else "none", **away)
    (report,) = tmp_path.glob("runs/*/report.html")
    assert "logit-lens" in report.read_text(encoding="utf-8")
