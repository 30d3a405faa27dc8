"""The public session, and the functions that open one for a single call."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from interv import pipeline
from interv._util.process import quiet_libraries
from interv.engine.session import Engine
from interv.spec.options import ModelOptions, SweepOptions, documented
from interv.workbench import chat as chatting
from interv.workbench import explain as explaining
from interv.workbench import export as exporting
from interv.workbench import features
from interv.workbench import monitor as monitoring
from interv.workbench import steer as steering
from interv.workbench import tune as tuning

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Session(Engine):
    """A model, its readings and its judge, kept from one call to the next. Closing it frees them.

    with interv.Session(model="gpt2") as session:
        session.steer("Today I", topic="tea", layer="4-6", strength=0.2)
    """

    @documented
    def __init__(self, model: Any = None, **settings: Unpack[SweepOptions]) -> None:  # type: ignore[misc]
        """`model` is a name, or a transformers, peft or nnsight model, which is left as it was found.

        The other settings are defaults for each call.
        """
        super().__init__({"model": model, **settings})

    sweep = quiet_libraries()(pipeline.sweep)
    plan_sweep = quiet_libraries()(pipeline.plan_sweep)
    steer = quiet_libraries()(steering.steer)
    explain = quiet_libraries()(explaining.explain)
    chat = quiet_libraries()(chatting.chat)
    monitor = quiet_libraries()(monitoring.monitor)
    tune = quiet_libraries()(tuning.tune)
    export = quiet_libraries()(exporting.export)
    find_features = quiet_libraries()(features.find_features)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _once(method: Callable[Concatenate[Engine, Arguments], Result]) -> Callable[Arguments, Result]:
    @functools.wraps(method)
    def call(*args: Arguments.args, **settings: Arguments.kwargs) -> Result:
        model: dict[str, Any] = {
            name: settings.pop(name)
            for name in settings.keys() & {*ModelOptions.__annotations__, "tokenizer"}
        }
        with quiet_libraries(), Session(**model) as session:
            session.single_call = True
            return method(session, *args, **settings)

    signature = inspect.signature(method)
    vars(call)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[1:])
    return call


sweep = _once(pipeline.sweep)
plan_sweep = _once(pipeline.plan_sweep)
steer = _once(steering.steer)
explain = _once(explaining.explain)
chat = _once(chatting.chat)
monitor = _once(monitoring.monitor)
tune = _once(tuning.tune)
export = _once(exporting.export)
find_features = _once(features.find_features)
