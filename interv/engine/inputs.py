"""What a spec refers to, read and checked. This much needs no model."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from interv import methods
from interv._util import progress
from interv._util.settings_file import validate
from interv.data import bundled_lines
from interv.data.axbench import axbench_folder, read_axbench
from interv.data.choices import read_choices, read_questions, split_choices
from interv.data.examples import Examples, both_sides, is_request
from interv.data.pairs import has_pairs, pairs_for
from interv.data.prompts import Bundled, Prompt, read_prompts
from interv.data.traits import instructed_topic
from interv.errors import InputError
from interv.interventions import schedules
from interv.spec.sweep import Spec, with_traits
from interv.topics import SCORED_BY, Concept, Topic, concept_called, resolve_topic


@dataclass(frozen=True)
class Inputs:
    topics: list[Topic]
    pair_source: Any = None
    when: Topic | None = None
    prompts: list[Prompt] = field(default_factory=list)  # all of them, before `max_prompts`
    bundled: Bundled | None = None  # the set that they are, if they aren't the user's
    items: dict[str, list[Prompt]] = field(
        default_factory=dict
    )  # each topic's A/B items, in place of prompts
    unrelated: list[Prompt] = field(default_factory=list)  # these two measure side effects
    questions: list[Prompt] = field(default_factory=list)
    last_token: bool = False  # plain positives and negatives are requests
    sampled: list[Topic] = field(default_factory=list)  # the topics whose pairs the model writes
    kept: dict[str, Examples] = field(default_factory=dict)  # those pairs, once it has

    @cached_property
    def pairs(self) -> dict[str, Examples]:
        topics = [t for t in self.topics if t not in self.sampled and has_pairs(t, self.pair_source)]
        return pairs_for(topics, self.pair_source, self.last_token) | self.kept

    @cached_property
    def gate(self) -> tuple[Topic, Examples]:
        """The topic of `--when`, and its pairs: those among the sweep's, or else its own or bundled ones."""
        assert self.when
        if self.when.name in self.pairs:
            return self.when, self.pairs[self.when.name]
        with suppress(InputError):  # the sweep's pairs needn't cover it
            return self.when, pairs_for([*self.topics, self.when], self.pair_source)[self.when.name]
        return self.when, pairs_for([self.when])[self.when.name]


def read_inputs(spec: Spec, bundled: Bundled | None = None, topics: Sequence[Topic] = ()) -> Inputs:
    """`topics` stand in for the spec's, and `bundled` for its choice of bundled prompts."""
    for method in spec.method:
        methods.check_name(method)
    for schedule in spec.schedule:
        schedules.check_name(schedule)
    bundled = bundled or ("chat" if spec.chat else "openings")
    topics, items = list(topics or read_topics(spec)), {}
    for index, topic in enumerate(topics):
        if topic.kind == "choices":
            items[topic.name] = read_choices(topic.choices)
            if topic.pairs is None and spec.examples is None:
                pairs, items[topic.name] = split_choices(items[topic.name], spec.seed)
                topics[index] = replace(topic, pairs=pairs)
            else:
                items[topic.name] = _held_out(items[topic.name], pairs_for(topics, spec.examples)[topic.name])
    if items and (len(items) < len(topics) or spec.prompts is not None or spec.temperature or spec.follow_up):
        raise InputError(
            "A/B items are scored with no generation. Drop --prompts, --temperature, --follow-up and other "
            "kinds of topic, or give them a sweep of their own."
        )
    prompts = [] if items else read_prompts(spec.prompts, spec.column, bundled)
    inputs = Inputs(
        topics,
        spec.examples,
        resolve_topic(spec.when, spec.concepts) if spec.when else None,
        prompts,
        bundled if spec.prompts is None else None,
        items,
        last_token=spec.reads_last_token,
        sampled=[t for t in topics if spec.chat and t.wordings and t.pairs is None and spec.examples is None],
    )
    if not spec.side_effects:
        return inputs
    usual = bundled_lines("chat/unrelated.txt" if bundled == "chat" else "unrelated.txt")
    unrelated = read_prompts(usual if spec.unrelated is None else spec.unrelated)
    return replace(inputs, unrelated=unrelated, questions=read_questions(spec.questions, spec.chat))


def _held_out(items: list[Prompt], pairs: Examples) -> list[Prompt]:
    """The A/B items that a fit on these pairs hasn't seen."""
    texts = [text for side in both_sides(pairs) for text in side if not isinstance(text, str)]
    seen = {text[-1 if is_request(text) else -2].content.strip() for text in texts}
    kept = [item for item in items if item.text.strip() not in seen]
    if not kept:
        raise InputError(
            "Every A/B item is among the pairs, so none is held out. Drop --pairs, to fit on half."
        )
    if len(kept) < len(items):
        progress.say(
            f"{len(items) - len(kept):,} of the A/B items are among the pairs, so they aren't scored."
        )
    return kept


def read_topics(spec: Spec) -> list[Topic]:
    spec = with_traits(spec)
    rule = {key: value for key in (*SCORED_BY, "instruction") if (value := getattr(spec, key)) is not None}
    concepts = spec.concepts
    if rule and len(spec.topic) > 1:
        raise InputError(
            f"--{min(rule)} is for one topic. Give one --topic, or give each concept its own in a spec."
        )
    if rule:
        own = concept_called(spec.topic[0], concepts) or spec.topic[0]
        replaced = SCORED_BY if rule.keys() & set(SCORED_BY) else ()
        keys = {key: value for key, value in concepts.get(own, Concept()) if key not in replaced}
        concepts = concepts | {own: validate(Concept, keys | rule)}
    topics: dict[str, Topic] = {}
    for name in spec.topic:
        folder = axbench_folder(name)
        if folder and rule:
            raise InputError(f"An AxBench concept brings its own criterion. Drop --{min(rule)}.")
        for topic in read_axbench(*folder) if folder else [instructed_topic(name, concepts)]:
            topics.setdefault(topic.name, topic)
    for name in spec.feature:
        if resolve_topic(name, spec.concepts).name not in topics:
            raise InputError(f"--feature names {name!r}, which isn't one of the topics: {', '.join(topics)}.")
    return list(topics.values())
