"""The baseline that changes no activation: a template goes before the prompt."""

from interv.methods.base import Method

METHOD = Method("prompting", where="prompt", role="baseline")
