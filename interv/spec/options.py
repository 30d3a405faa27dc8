"""Every setting, declared once: its type for an editor, and a `Setting` with all else that is known of it.

The validated models, the flags and `help()` are made from these. This imports nothing heavy, so that
`--help` is quick.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar, get_args

if TYPE_CHECKING:
    from interv.topics import Concept

Function = TypeVar("Function", bound=Callable[..., Any])
File = str | Path
Names = str | Sequence[str]
Numbers = float | Sequence[float]
Layers = int | str | Sequence[int | str]
Code = str | Callable[..., Any]


class Setting(NamedTuple):
    help: str
    metavar: str | None  # None if it has no flag
    # Of one value: a key of `spec.kinds.KINDS`, or the words that it may be. Three kinds name something:
    # "data" is a file or Python data, "source" a Hub id or folder, and "code" a name or an object.
    kind: str | tuple[str, ...] = "name"
    default: Any = None
    several: bool = False  # a list, as for an axis of the grid
    # "machine" changes no result, "rows" must be the same for all of a folder's, and "fit" makes the edit.
    affects: tuple[Literal["machine", "rows", "fit"], ...] = ()
    short: str | None = None  # another flag


def switch(help: str, default: bool = False, **more: Any) -> Setting:
    return Setting(help, "", "switch", default, **more)


def grid(help: str, metavar: str, kind: str | tuple[str, ...], *default: Any, **more: Any) -> Setting:
    return Setting(help, metavar, kind, list(default), several=True, **more)


_MACHINE: Any = {"affects": ("machine",)}
_ROWS: Any = {"affects": ("rows",)}
_FIT: Any = {"affects": ("fit",)}
_BOTH: Any = {"affects": ("rows", "fit")}
_METHODS = (
    "logit-lens, tuned-lens, jacobian-lens, sae, probe, steering, reft-r1, pca, ablation, clamp, cap, iti, "
    "preference, distill, distill-linear, prompting, logit-bias, random, all, or file.py:Name."
)


class ModelOptions(TypedDict, total=False):
    model: Annotated[Any, Setting("A preset, Hub id or folder, run here. Default: gpt2.", "NAME", "source")]
    remote: Annotated[str, Setting("A preset or Hub id, run on NDIF.", "NAME")]
    revision: Annotated[str, Setting("A branch, tag or commit of a Hub model.", "REV")]
    adapter: Annotated[File, Setting("A LoRA or other PEFT adapter.", "FOLDER|ID", "source")]
    device: Annotated[
        str, Setting("cpu, mps, cuda or cuda:N. Default: the best.", "DEVICE", "word", **_MACHINE)
    ]
    dtype: Annotated[str, Setting("Default on CPU: float32.", "DTYPE", ("float32", "bfloat16", "float16"))]
    batch_size: Annotated[int, Setting("Rows in a batch. Default: what fits.", "N", "count", **_MACHINE)]


class JudgeOptions(TypedDict, total=False):
    judge: Annotated[
        File, Setting("builtin, none, a model, ndif:MODEL or openai:MODEL@URL.", "JUDGE", "source")
    ]
    rubric: Annotated[str, Setting("script leaves out relevance.", "R", ("paper", "script"), "paper")]
    perplexity_model: Annotated[
        str, Setting("The model for perplexity. Default: the judge's.", "NAME", "source")
    ]
    grammar: Annotated[bool, switch("Also count LanguageTool's grammar errors.")]


class ReadOptions(ModelOptions, total=False):
    tokenizer: Annotated[Any, Setting("For a model that is loaded already, if it can't be found.", None)]
    layer: Annotated[Layers, grid("Zero-based block L, a span such as 6-9, or all.", "L", "layer", **_FIT)]
    sae: Annotated[
        File | Sequence[File], grid("RELEASE:ID, OWNER/REPO or a folder.", "SAE", "source", **_FIT)
    ]
    allow_transfer: Annotated[bool, switch("Accept an artifact from a sibling checkpoint.")]
    send_hub_token: Annotated[bool, switch("Send NDIF your Hub token, for a private artifact.", **_MACHINE)]
    chat: Annotated[bool, switch("Apply the model's chat template.", **_ROWS)]
    system: Annotated[
        str, Setting("A system turn for prompts that have none. Implies --chat.", "TEXT", **_ROWS)
    ]
    thinking: Annotated[bool, switch("Let a chat model think first. Only its reply is scored.", **_ROWS)]
    bos: Annotated[bool, switch("Add a BOS where the tokenizer doesn't.", **_BOTH)]


class PairOptions(TypedDict, total=False):
    pairs: Annotated[
        Any, Setting("Contrastive pairs: a file or folder. Default: bundled.", "PATH", "data", **_FIT)
    ]
    positive: Annotated[
        Any, Setting("Texts with the topic: with --negative, in place of pairs.", "FILE", "data", **_FIT)
    ]
    negative: Annotated[Any, Setting("Texts without the topic, in any number.", "FILE", "data", **_FIT)]
    concepts: Annotated[
        "Mapping[str, Concept | Mapping[str, Any]]",
        Setting("Your own concepts, by name.", None, "concepts", {}),
    ]


class FeatureOptions(ReadOptions, PairOptions):
    pass


class ExplainOptions(ReadOptions, total=False):
    method: Annotated[Any, grid(_METHODS, "M", "code", **_FIT)]
    tuned_lens: Annotated[File, Setting("Default: the published one.", "FOLDER|REPO", "source", **_FIT)]


class SteerOptions(ExplainOptions, PairOptions, total=False):
    topic: Annotated[
        Names,
        grid(
            "A word, phrase, bundled concept or behaviour, trait file or AxBench folder.",
            "T",
            "text",
            "coffee",
            "San Francisco",
            **_FIT,
        ),
    ]
    instruction: Annotated[
        File, Setting("A behaviour in words, or a trait file. Implies --chat.", "TEXT|FILE", "name", **_FIT)
    ]
    criterion: Annotated[str, Setting("Success is meeting this sentence, as a model judges it.", "TEXT")]
    classifier: Annotated[str, Setting("Success is this label of a Hub text classifier.", "MODEL:LABEL")]
    scorer: Annotated[
        Code, Setting("Success is your function of prompt and text.", "file.py:function", "code")
    ]
    pooling: Annotated[str, Setting("Where pairs are read.", "P", ("mean", "last", "answer"), **_BOTH)]
    strength: Annotated[Numbers, grid("The edit's size relative to x. Default: a pilot's.", "S", "number")]
    alpha: Annotated[
        Numbers | Mapping[str, Numbers],
        Setting("The paper's raw α, or METHOD=A for one method.", "A", "alphas", []),
    ]
    goal: Annotated[str, Setting("Default: the dose's sign.", "G", ("promote", "suppress"))]
    positions: Annotated[
        Names,
        grid("Default: from the prompt's last token on.", "P", ("last", "all", "prompt", "reply"), "last"),
    ]
    component: Annotated[
        Names, grid("The output to edit.", "C", ("block", "mlp", "attention"), "block", **_FIT)
    ]
    from_layer: Annotated[int, Setting("Fit here, and edit every layer of --layer.", "N", "index", **_FIT)]
    when: Annotated[str, Setting("Edit only the prompts that this topic's probe accepts.", "TOPIC", **_FIT)]
    keep_error: Annotated[
        bool | Sequence[bool], grid("Add a lens's or SAE's reconstruction error back.", "", "switch", False)
    ]
    schedule: Annotated[
        Code | Sequence[Code],
        grid("always (default), until-hit, ramp or file.py:name.", "S", "code", "always"),
    ]
    template: Annotated[Names, grid("What prompting puts first, with {topic} in it.", "TEXT", "text")]
    feature: Annotated[
        Mapping[str, int], Setting("A topic's SAE feature.", "TOPIC=INDEX", "features", {}, **_FIT)
    ]
    reft: Annotated[
        File, Setting("A ReFT-r1 dictionary. Default: the released.", "FOLDER|REPO", "source", **_FIT)
    ]
    vector: Annotated[Any, grid("A direction made elsewhere.", "FILE", "data", **_FIT)]
    lens_cutoff: Annotated[
        float | str,
        Setting("A lens drops singular values below X times the largest.", "X|paper", "cutoff", **_BOTH),
    ]
    max_new_tokens: Annotated[
        int, Setting("The length of each text. Default: 30.", "N", "count", 30, **_ROWS)
    ]
    temperature: Annotated[float, Setting("For sampling. Default: 0, greedy.", "T", "size", 0.0, **_ROWS)]
    samples: Annotated[int, Setting("Samples for each prompt. Default: 1.", "N", "count", 1)]
    seed: Annotated[
        int, Setting("For sampling, held-out data and random. Default: 0.", "N", "index", 0, **_ROWS)
    ]


class ExportOptions(SteerOptions, JudgeOptions, total=False):
    prompts: Annotated[
        Any, Setting("Text lines, JSON, CSV, Parquet or a workbook. Default: bundled.", "FILE", "data")
    ]
    column: Annotated[Names, grid("A column that holds prompts.", "NAME", "name")]
    max_prompts: Annotated[
        int, Setting("Use the first N. Default: 40 bundled, or your whole file.", "N", "count")
    ]


class TuneOptions(ExportOptions, total=False):
    out: Annotated[File, Setting("The run's folder. Default: in runs/.", "FOLDER", "path", **_MACHINE)]


class SweepOptions(TuneOptions, total=False):
    intervention: Annotated[Any, grid("A saved intervention to rank.", "FOLDER", "data", short="-i")]
    with_prompt: Annotated[bool, switch("Also run each edit together with the instruction.")]
    choices: Annotated[Any, Setting("A/B items to score, in place of generating.", "FILE", "data")]
    side_effects: Annotated[bool, switch("Measure KL and accuracy for each condition. Default: on.", True)]
    unrelated: Annotated[Any, Setting("Texts after which KL is measured. Default: bundled.", "FILE", "data")]
    questions: Annotated[
        Any, Setting("Prompts with an `answer`, for accuracy. Default: bundled.", "FILE", "data")
    ]
    follow_up: Annotated[
        Names, grid("A further user turn after each reply. Implies --chat.", "TEXT", "turn", **_ROWS)
    ]
    harness: Annotated[Names, grid("An lm-eval task, or its YAML file, to score on.", "TASK", "name")]
    harness_limit: Annotated[int, Setting("Score a task's first N items. Default: all.", "N", "count")]
    kl_budget: Annotated[float, Setting("For --choices: the most KL. Default: 0.1.", "NATS", "positive", 0.1)]
    shard: Annotated[str | tuple[int, int], Setting("Run part I of N, from 1.", "I/N", "shard", **_MACHINE)]


def settings_of(options: Any = SweepOptions) -> dict[str, Setting]:
    return {name: get_args(hint)[1] for name, hint in options.__annotations__.items()}


def of_kind(*kinds: str) -> list[str]:
    return [name for name, setting in settings_of().items() if setting.kind in kinds]


def affecting(what: str) -> list[str]:
    return [name for name, setting in settings_of().items() if what in setting.affects]


def help_for(setting: Setting) -> str:
    if isinstance(setting.kind, str):
        return setting.help
    return f"{', '.join(setting.kind[:-1])} or {setting.kind[-1]}. {setting.help}"


def documented(function: Function) -> Function:
    """List the `**settings: Unpack[...]` in a function's signature and docstring, where `help()` looks."""
    *own, settings = inspect.signature(function, eval_str=True).parameters.values()
    lines = [inspect.cleandoc(function.__doc__ or ""), "", "Settings:"]
    for name, setting in settings_of(*get_args(settings.annotation)).items():
        if all(parameter.name != name for parameter in own):
            own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None))
        lines.append(textwrap.fill(f"    {name}: {help_for(setting)}", 100, subsequent_indent=" " * 8))
    function.__doc__ = "\n".join(lines)
    vars(function)["__signature__"] = inspect.signature(function).replace(parameters=own)
    return function
