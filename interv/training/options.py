"""The settings of `interv train`, declared as those of a sweep are."""

from typing import Annotated

from interv.engine.options import File, Help, Layers, ModelOptions, Names, PairOptions


class TrainOptions(ModelOptions, PairOptions, total=False):
    topic: Annotated[
        Names,
        Help("A topic: ReFT-r1 learns a direction for it, and others see text about it.", "T", list[str]),
    ]
    out: Annotated[File, Help("A new folder. Default: artifacts/MODEL-METHOD.", "FOLDER")]
    epochs: Annotated[int, Help("Default: 5 for an SAE, 2 for a tuned lens, and 3 for ReFT-r1.", "N", int)]
    learning_rate: Annotated[float, Help("Default: 0.001, or 0.01 for ReFT-r1.", "RATE", float)]
    seed: Annotated[int, Help("For the text, its order and the first weights. Default: 0.", "N", int)]


class TextOptions(TrainOptions, total=False):
    text: Annotated[
        File, Help("Plain text, or a table with a text column. Default: the model's own.", "FILE")
    ]
    tokens: Annotated[int, Help("How much text to sample or read. Default: 64000.", "N", int)]


class ReftOptions(TrainOptions, total=False):
    layer: Annotated[int, Help("The output of zero-based block L. Default: the preset's.", "L", int)]


class SaeOptions(TextOptions, ReftOptions, total=False):
    features: Annotated[int, Help("Default: 8 times the model's width.", "N", int)]
    k: Annotated[int, Help("Features active at a token. Default: 32.", "N", int)]


class LensOptions(TextOptions, total=False):
    layer: Annotated[
        Layers, Help("The output of zero-based block L, or all. Default: the preset's.", "L", list[str])
    ]
