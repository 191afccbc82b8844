"""What PyTorch appends to the names of its NVTX ranges, as under `nsys profile --pytorch`.

A whole name reads `aten::mm, seq = 7, op_id = 53, sizes = [[8, 4], [4, 2]], input_op_ids = ...`.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...common.arrays import Array
from ...model import NONE, RangeKind

_SUFFIX = r", (seq|op_id|sizes|stashed seq) ?=.*"
_INT32_DIGITS = 10

# The labels of record_function get the suffix too. An operator has a sequence number, a namespace
# in lower case (unlike FSDP::pre_forward), or one of a few names.
_OPERATOR = (
    r"^_?[a-z]\w*::"
    r"|^(record_param_comms|detach_?|triton_\w+|Torch-Compiled Region.*|TorchDynamo.*)$"
)


class Parsed(NamedTuple):
    """A value for each range."""

    name: pa.Array  # without the suffix
    kind: Array
    sizes: pa.Array  # null where there are none
    sequence: Array


def _between(texts: pa.Array, opening: str, closing: str) -> pa.Array:
    """Null without the opening. Splitting is several times faster than a regular expression."""
    texts = pc.if_else(pc.match_substring(texts, opening), texts, None)
    rest = pc.list_element(pc.split_pattern(texts, opening, max_splits=1), 1)
    return pc.list_element(pc.split_pattern(rest, closing, max_splits=1), 0)


def _numbers(texts: pa.Array) -> Array:
    is_number = pc.and_(pc.ascii_is_decimal(texts), pc.less(pc.binary_length(texts), _INT32_DIGITS))
    return np.asarray(pc.if_else(is_number, texts, None).cast(pa.int32()).fill_null(NONE))


def parse_names(texts: pa.Array) -> Parsed:
    """Names without a suffix stay as they are, and are annotations."""
    texts = texts.fill_null("")
    name = pc.replace_substring_regex(texts, _SUFFIX, "")
    has_suffix = pc.not_equal(name, texts)
    suffixed = pc.if_else(has_suffix, texts, None)
    sequence = _numbers(_between(suffixed, ", seq = ", ","))
    distinct = name.dictionary_encode()
    is_named_so = pc.match_substring_regex(distinct.dictionary, _OPERATOR).take(distinct.indices)
    is_operator = np.asarray(pc.and_(has_suffix, is_named_so), bool) | (sequence != NONE)
    kind = np.where(is_operator, RangeKind.OPERATOR, RangeKind.ANNOTATION).astype(np.int8)
    return Parsed(name, kind, _between(suffixed, ", sizes = ", ", input_op_ids"), sequence)
