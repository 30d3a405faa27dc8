import traceback

import pytest

from interv.backends import open_backend
from interv.backends.ndif import first_hosted, limits
from interv.errors import InputError, RunError
from interv.models.presets import find_preset
from interv.workbench.listing import list_models
from tests.backends.ndif_mock import MockNdif, deployed
from tests.support import cli

LLAMAS = INSTRUCT_3, BASE_3, INSTRUCT_31, BASE_31 = find_preset("llama3-8b").checkpoints


@pytest.fixture
def ndif(monkeypatch):
    """Laid out as the public service is said to be: one Llama for everyone, and one for pilot users."""
    mock = MockNdif(hosted=[deployed(INSTRUCT_31), deployed(BASE_31, pinned=True)])
    mock.keys = {"ordinary": [], "pilot": ["hotswap"]}
    monkeypatch.setenv("NDIF_HOST", mock.host)
    monkeypatch.setenv("NDIF_API_KEY", "ordinary")
    yield mock
    mock.close()


@pytest.fixture
def preset(tiny, tmp_path, monkeypatch):
    first, second = tiny("gpt2"), tiny("llama")
    (tmp_path / "presets.toml").write_text(f'[mine]\ncheckpoints = ["{first}", "{second}"]')
    monkeypatch.setenv("INTERV_PRESETS", str(tmp_path / "presets.toml"))
    return first, second


@pytest.mark.parametrize(
    ("key", "taken"), [("ordinary", BASE_31), ("pilot", INSTRUCT_31), (" pilot\n", INSTRUCT_31)]
)
def test_a_preset_takes_the_first_hosted_model_that_the_key_may_use(ndif, monkeypatch, key, taken):
    monkeypatch.setenv("NDIF_API_KEY", key)
    assert first_hosted(LLAMAS) == taken
    assert list_models(remote=True).presets.filter(chosen=True)["model"].to_list() == [taken]


def test_a_server_without_keys_allows_all_that_it_lists(ndif):
    ndif.keys = None
    assert first_hosted(LLAMAS) == INSTRUCT_31
    ndif.hosted.append({"repo_id": BASE_3, "deployment_level": "COLD"})
    assert first_hosted(LLAMAS) == BASE_3


def test_unhealthy_deployments_and_other_tasks_are_passed_over(ndif):
    classifier = deployed(BASE_3, pinned=True)
    classifier["model_key"] = classifier["model_key"].replace("text-generation", "text-classification")
    ndif.hosted += [deployed(INSTRUCT_3, pinned=True, application_state="UNHEALTHY"), classifier]
    assert first_hosted(LLAMAS) == BASE_31
    assert first_hosted([INSTRUCT_3, BASE_3]) is None


def test_opening_says_its_choice_runs_no_job_and_keeps_the_choice_on_resume(ndif, preset, capsys):
    first, second = preset
    ndif.hosted = [deployed(second, pinned=True)]
    backend = open_backend("mine", remote=True)
    assert list(backend.run([])) == []
    assert backend.checkpoint.id == second
    assert f"Using {second} for mine" in capsys.readouterr().err

    ndif.hosted.append(deployed(first, pinned=True))
    assert open_backend("mine", remote=True).checkpoint.id == first
    earlier = (second, backend.checkpoint.revision)
    assert open_backend("mine", remote=True, earlier=earlier).checkpoint.id == second
    assert ndif.payloads == []


def test_a_model_that_is_not_hosted_is_refused_with_the_alternatives(ndif):
    with pytest.raises(InputError, match="doesn't host gpt2.*interv models --remote.*--model"):
        open_backend("gpt2", remote=True)


@pytest.mark.parametrize("key", ["s3cret-but-wrong", "s3cret\nwith a break", "s3cret-ü"])
def test_a_bad_key_is_refused_without_being_shown(ndif, monkeypatch, key):
    monkeypatch.setenv("NDIF_API_KEY", key)
    with pytest.raises(InputError, match="NDIF_API_KEY") as caught:
        open_backend("llama3-8b", remote=True)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_key_says_where_to_get_one(ndif, monkeypatch):
    monkeypatch.delenv("NDIF_API_KEY")
    monkeypatch.setattr("nnsight.CONFIG.API.APIKEY", None)
    with pytest.raises(InputError, match="needs a key.*login.ndif.us"):
        open_backend("llama3-8b", remote=True)


def test_a_gated_tokenizer_says_how_to_get_access(ndif, monkeypatch):
    import httpx
    from huggingface_hub.errors import GatedRepoError

    def refuse(*args, **options):
        raise GatedRepoError("gated", response=httpx.Response(401, request=httpx.Request("GET", ndif.host)))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(InputError, match=f"{BASE_31} is gated.*HF_TOKEN"):
        open_backend("llama3-8b", remote=True)


@pytest.mark.parametrize(("package", "theirs"), [("nnsight", "0.5.15"), ("transformers", "4.57.1")])
def test_version_skew_is_refused_before_any_job(ndif, package, theirs):
    ndif.packages[package] = theirs
    with pytest.raises(RunError, match=f"has {package} {theirs}"):
        open_backend("llama3-8b", remote=True)


def test_a_server_that_is_down_is_named_with_the_time_waited(ndif, monkeypatch):
    monkeypatch.setattr(limits, "CHECK_SECONDS", 1)
    ndif.close()
    with pytest.raises(RunError, match=f"{ndif.host} gave no answer within 1 s.*Check NDIF_HOST"):
        open_backend("llama3-8b", remote=True)


@pytest.mark.parametrize(("name", "value"), [("NDIF_HOST", "127.0.0.1:8001"), ("INTERV_NDIF_PATIENCE", "1h")])
def test_a_malformed_setting_is_named(ndif, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name):
        open_backend("llama3-8b", remote=True)


def test_the_models_command_shows_presets_artifacts_and_what_is_hosted(ndif):
    here, there = cli("models").stdout, cli("models", "--remote").stdout
    assert f"* {INSTRUCT_3}\n" in here and "gpt2-small-res-jb" in here and "NDIF" not in here
    assert f"* {BASE_31}\n" in there and "gpt2, layer 9: not hosted for this key" in there
    assert f"{INSTRUCT_31}  running, float32, not pinned" in there
