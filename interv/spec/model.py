"""The settings that choose a model, and where it runs."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    field_validator,
    model_validator,
)

Count = Annotated[StrictInt, Field(ge=1)]
Name = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v), Field(min_length=1)]
Location = Annotated[Path, AfterValidator(Path.expanduser)]
Dtype = Literal["float32", "bfloat16", "float16"]


def listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value  # such as numpy.geomspace
    return list(value) if isinstance(value, list | tuple | range) else [value]


class ModelSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    model: Name | None = None
    remote: Name | None = None
    revision: Name | None = None
    adapter: Name | None = None
    device: Name | None = None
    dtype: Dtype | None = None
    batch_size: Count | None = None

    @property
    def model_name(self) -> str:
        return self.remote or self.model or "gpt2"

    @field_validator("device", "dtype", mode="before")
    @classmethod
    def _lower_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.model and self.remote:
            raise ValueError("Give --model or --remote, not both.")
        return self
