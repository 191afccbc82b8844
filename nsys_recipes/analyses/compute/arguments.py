"""An operator's recorded inputs as tensors and values. They are untrusted, so each is checked."""

import json
import math
from typing import Any, NamedTuple

from ...trace.model import Inputs

Shape = tuple[int, ...]

# By PyTorch's name: ours, and the bytes of an element.
_TYPES = {
    "c10::BFloat16": ("bf16", 2),
    "c10::Half": ("fp16", 2),
    "float": ("fp32", 4),
    "double": ("fp64", 8),
    "c10::Float8": ("fp8", 1),
    "c10::complex<float>": ("complex64", 8),
    "long int": ("int64", 8),
    "long": ("int64", 8),
    "int": ("int32", 4),
    "short int": ("int16", 2),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    "bool": ("bool", 1),
}

# No GPU holds a tensor of more elements.
_MOST_ELEMENTS = 2**44


class NotCountable(Exception):
    """What a formula needs was not recorded, or is not as it expects."""


class Tensor(NamedTuple):
    """One input."""

    shape: Shape
    strides: Shape | None
    element_bytes: int | None

    @property
    def elements(self) -> int:
        """As its shape has it."""
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """In memory. An axis that was expanded, with a stride of 0, takes none."""
        if self.element_bytes is None:
            raise NotCountable
        strides = self.strides or (1,) * len(self.shape)
        stored = (size for size, stride in zip(self.shape, strides) if stride or not size)
        return math.prod(stored) * self.element_bytes


def _list_in(text: str) -> list[Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return parsed if isinstance(parsed, list) else []


def _shape(value: Any) -> Shape | None:
    if isinstance(value, list) and all(type(size) is int and size >= 0 for size in value):
        return tuple(value)
    return None


def _type(name: Any) -> tuple[str, int] | None:
    return _TYPES.get(str(name).partition("_e")[0])  # all kinds of Float8 are one


class Arguments:
    """Of one call. nsys records no types, so there `stand_in_type` may say that of all tensors."""

    def __init__(self, inputs: Inputs, stand_in_type: str | None = None) -> None:
        self._shapes, self._strides, self._types, values = map(_list_in, inputs)
        self.values = [str(value) for value in values]
        if not self._types and stand_in_type:
            self._types = [stand_in_type] * len(self._shapes)

    def __len__(self) -> int:
        return len(self._shapes)

    def tensor(self, position: int) -> Tensor:
        """A number or an absent tensor has the shape (). Raises `NotCountable` for a list."""
        shape = _shape(self._shapes[position]) if position < len(self) else None
        if shape is None or math.prod(shape) > _MOST_ELEMENTS:
            raise NotCountable
        strides = _shape(self._strides[position]) if position < len(self._strides) else None
        known = _type(self._types[position]) if position < len(self._types) else None
        return Tensor(shape, strides, known[1] if known else None)

    def tensors(self) -> list[Tensor]:
        """All inputs that have an axis."""
        return [self.tensor(place) for place, shape in enumerate(self._shapes) if shape]

    def value(self, position: int) -> Any:
        """A number, a truth value or a list of those."""
        text = self.values[position].lower() if position < len(self.values) else ""
        if not (parsed := _list_in(f"[{text}]")):
            raise NotCountable
        return parsed[0]

    @property
    def shapes_text(self) -> str:
        """Of its tensors, as in "[[8, 4], [4, 2]]"."""
        return json.dumps([shape for shape in self._shapes if shape])

    def type_name(self, position: int | None = None) -> str | None:
        """Of that input, or of the first tensor, as in "bf16"."""
        places = [place for place, shape in enumerate(self._shapes) if shape]
        for place in places if position is None else [position]:
            if place < len(self._types) and (known := _type(self._types[place])):
                return known[0]
        return None
