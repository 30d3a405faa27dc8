"""run.json: what a reader needs in order to trust a run, repeat it or widen it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

FORMAT = 3

Goal = Literal["promote", "suppress"]
Placement = Literal["system", "user", "both", "examples"]  # of an instruction, from mild to insistent


class ModelInfo(BaseModel):
    name: str  # as the user gave it
    id: str
    revision: str
    dtype: str
    layers: int
    remote: bool
    instruct: bool


class JudgeInfo(BaseModel):
    id: str
    name: str
    description: str
    setting: str | None = None  # the --judge that selects it
    rubric: str | None = None
    perplexity_model: str | None = None
    grammar_checker: str | None = None
    languages: list[str] | None = None  # if it knows only some: a null then means another, and is final
    check: dict[str, float] | None = None  # the AUC of clean texts over each kind of fault, before use


class StyleCheck(BaseModel):
    """What a judge made of a behaviour's good examples."""

    judge: str
    examples: int
    mean: float  # their coherence
    level: float | None  # takes the place of the clean mean in the floor; None where the style costs nothing
    least: float  # the lowest floor that keeps loops out
    auc: dict[str, float]  # of the examples over each kind of broken copy

    def floor(self, usual: float, clean: float, budget: float) -> float:
        """The behaviour's floor, given the `usual` one and the `clean` texts' mean. It is never higher."""
        if self.level is None or self.mean >= clean:
            return usual
        return min(usual, max(round(self.level - budget, 9), self.least))


class SampledReply(BaseModel):
    pair: int  # replies with one number answer the same prompt
    asked: bool  # for the behaviour
    prompt: str
    instruction: str | None  # where it isn't `asked`, a trait file's words against the behaviour
    text: str
    success: bool | None = None
    coherence: float | None = None
    verdict: str = ""  # "kept", or why it wasn't


class TopicInfo(BaseModel):
    forms: list[str]
    words: list[str]
    kind: Literal["topic", "behaviour", "choices"] = "topic"
    scorer: str | None = None  # a digest of what decides success
    description: str | None = None  # the same in a sentence
    auc: float | None = None  # of a behaviour's scorer on its pairs, if it has any
    instruction: str | None = None
    replies: list[SampledReply] = []  # where its pairs were sampled from the model
    examples: list[tuple[str, str]] = []  # prompts and good replies, on which each judge is checked
    style: StyleCheck | None = None


class FitInfo(BaseModel):
    method: str
    topic: str
    layer: int | None
    component: str | None = None
    from_layer: int | None = None
    positions: str | None = None  # for a method that is fitted for them
    artifact: str | None = None
    feature: int | None = None
    evidence: dict[str, Any] = {}


class Skip(BaseModel, frozen=True):
    """Something that was asked for and couldn't run."""

    method: str
    topic: str | None = None
    layer: int | None = None
    strength: float | None = None
    reason: str


class Ladder(BaseModel):
    """The doses that a pilot found for one method, topic and layer. The other fields are its columns."""

    method: str
    topic: str
    layer: int | None
    last_layer: int | None
    component: str | None = None
    from_layer: int | None = None
    goal: Goal
    schedule: str
    positions: str
    when: str | None = None
    keep_error: bool
    artifact: str | None
    dose: Literal["strength", "alpha"]
    doses: list[float]  # mildest first
    works_from: float | None = None  # the least dose that did better than none in the pilot
    collapses_at: float | None = None
    key: str | None = None  # of the pilot's inputs; None where they can't be known

    @property
    def cell(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in LADDER_COLUMNS)


LADDER_COLUMNS = list(Ladder.model_fields)[: list(Ladder.model_fields).index("dose")]


class RunInfo(BaseModel):
    format: int = FORMAT
    command: str
    settings: dict[str, Any]
    identity: dict[str, Any] = {}  # the settings that affect results: see `keys`
    grid: str = ""  # equal for the shards of one sweep
    shard: tuple[int, int] | None = None
    model: ModelInfo
    judge: JudgeInfo | None = None
    topics: dict[str, TopicInfo]
    prompts: list[str] = []  # the ids of all but the inviting ones
    measured_on: dict[str, list[str]] = {}  # for kl and accuracy, the ids of their texts
    prompt_tokens: dict[str, dict[str, int]] = {}  # that a topic's instruction adds, by its placement
    fits: list[FitInfo] = []
    ladders: list[Ladder] = []
    sketches: dict[str, dict[str, list[float]]] = {}  # of what each method's fits gave
    sources: dict[str, str] = {}  # of the text of a user's own code, which shards must share
    skipped: list[Skip] = []
    notes: list[str] = []
    planned_rows: int
    begun: str | None = None  # the key of the last command, which has checked the rows that it found
    finished: str | None = None  # the same, once nothing is left to do
    ndif_seconds: dict[str, float] = {}  # the server's runtime for each job, by a digest of its id
    versions: dict[str, str] = {}
    missing_shards: list[str] = Field(default=[], exclude=True)  # of shards that were read together
