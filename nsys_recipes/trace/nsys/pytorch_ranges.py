"""Parse the suffix that PyTorch appends to NVTX range names, as under `nsys profile --pytorch`.

A whole name reads `aten::mm, seq = 7, op_id = 53, sizes = [[8, 4], [4, 2]], input_op_ids = ...`.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...common.arrays import Array
from ..model import NONE, RangeKind, unrecorded

_OLDER_SUFFIX = r", (seq|op_id|sizes|stashed seq) ?=.*"
_INT32_DIGITS = 10

# The labels of record_function get the suffix too. An operator has a sequence number, a namespace
# in lower case (unlike FSDP::pre_forward), or one of a few names.
_OPERATOR = (
    r"^_?[a-z]\w*::"
    r"|^(record_param_comms|detach_?|triton_\w+|Torch-Compiled Region.*|TorchDynamo.*)$"
)


class Parsed(NamedTuple):
    """The parts of the ranges' names, as columns with a row for each range."""

    name: pa.Array  # without the suffix
    kind: Array
    sizes: pa.Array  # null where there are none
    sequence: Array


def _before(texts: pa.Array, marker: str) -> pa.Array:
    """Return the part of each text before a marker, or all of a text that lacks it.

    Splitting is several times faster than a regular expression.
    """
    return pc.list_element(pc.split_pattern(texts, marker, max_splits=1), 0)


def _after(texts: pa.Array, marker: str) -> pa.Array:
    """Return the part of each text after a marker, or null for a text that lacks it."""
    pieces = pc.split_pattern(texts, marker, max_splits=1)
    first = np.asarray(pieces.offsets)
    lacks_it = np.diff(first) <= 1
    return pieces.values.take(pa.array(first[:-1] + 1, mask=lacks_it))


def _numbers(texts: pa.Array) -> Array:
    is_number = pc.and_(pc.ascii_is_decimal(texts), pc.less(pc.binary_length(texts), _INT32_DIGITS))
    return np.asarray(pc.if_else(is_number, texts, None).cast(pa.int32()).fill_null(NONE))


def parse_names(texts: pa.Array) -> Parsed:
    """Split range names into their parts. A name without a suffix is kept, as an annotation."""
    texts = texts.fill_null("")
    head = _before(texts, ", op_id = ")
    distinct = _before(head, ", seq = ").dictionary_encode()
    names = pc.replace_substring_regex(distinct.dictionary, _OLDER_SUFFIX, "")
    name = names.take(distinct.indices)
    has_suffix = pc.less(pc.binary_length(name), pc.binary_length(texts))
    if not pc.any(has_suffix).as_py():
        kind = np.full(len(texts), RangeKind.ANNOTATION, np.int8)
        return Parsed(name, kind, pa.nulls(len(texts), texts.type), unrecorded(len(texts)))

    sequence = _numbers(_before(_after(head, ", seq = "), ","))
    is_named_so = pc.match_substring_regex(names, _OPERATOR).take(distinct.indices)
    is_operator = np.asarray(pc.and_(has_suffix, is_named_so), bool) | (sequence != NONE)
    kind = np.where(is_operator, RangeKind.OPERATOR, RangeKind.ANNOTATION).astype(np.int8)
    return Parsed(name, kind, _before(_after(texts, ", sizes = "), ", input_op_ids"), sequence)
