"""The kind of a server's step: from the name of its range, or else from its kernels."""

import re
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...common.decisions import above
from ...trace.model import NONE
from .found import StepKind

_NUMBER = "[0-9]{1,12}"

# vLLM names a step by its counts of prefill and decode requests. The count of tokens stands at the
# front, or in older versions in the brackets.
_VLLM = re.compile(
    rf"execute_(?:(?P<tokens>{_NUMBER})_)?"
    rf"context_(?P<prefills>{_NUMBER})(?:\((?:(?P<prefill_tokens>{_NUMBER})|[^()]*)\))?_"
    rf"generation_(?P<decodes>{_NUMBER})(?:\((?:(?P<decode_tokens>{_NUMBER})|[^()]*)\))?"
)
_SGLANG = re.compile(
    rf"step\[(?P<mode>[A-Z_0-9]+)(?: bs=(?P<requests>{_NUMBER}))?(?: toks=(?P<tokens>{_NUMBER}))?"
)
_SGLANG_MODES = {
    "EXTEND": StepKind.PREFILL,
    "SPLIT_PREFILL": StepKind.PREFILL,
    "MIXED": StepKind.MIXED,
    "DECODE": StepKind.DECODE,
    "TARGET_VERIFY": StepKind.DECODE,
}

# Decoding is bound by reading the weights, so its work grows slowly with the batch. A jump by this
# factor between the usual steps and the next heavier ones is that to reading prompts.
_JUMP_TO_PREFILL = 2


class Named(NamedTuple):
    """A step's kind and count of tokens, as the name of a server's range gives them."""

    kind: StepKind = StepKind.UNKNOWN
    tokens: int = NONE


def _of_vllm(found: re.Match[str]) -> Named:
    kinds = {
        (True, False): StepKind.PREFILL,
        (False, True): StepKind.DECODE,
        (True, True): StepKind.MIXED,
    }
    kind = kinds.get((int(found["prefills"]) > 0, int(found["decodes"]) > 0), StepKind.UNKNOWN)
    if found["prefill_tokens"] and found["decode_tokens"]:
        return Named(kind, int(found["prefill_tokens"]) + int(found["decode_tokens"]))
    return Named(kind, int(found["tokens"] or NONE))


def _of_sglang(found: re.Match[str]) -> Named:
    one_for_each_request = found["requests"] if found["mode"] == "DECODE" else None
    tokens = found["tokens"] or one_for_each_request or NONE
    return Named(_SGLANG_MODES.get(found["mode"], StepKind.UNKNOWN), int(tokens))


def read_name(name: str) -> Named:
    """Parse the name that vLLM or SGLang gives a step. Any other name yields nothing known."""
    if found := _VLLM.match(name):
        return _of_vllm(found)
    if found := _SGLANG.match(name):
        return _of_sglang(found)
    return Named()


def kinds_by_kernels(compute_ns: Array, attends_to_a_cache: Array) -> Array:
    """Tell prefill from decode among a language model's forward passes, by their compute time.

    `attends_to_a_cache` marks the passes that have an attention kernel for decoding. Most passes
    decode, so those above a jump in compute time are prefill, or mixed if they have such a kernel.
    Without a jump, only such a kernel tells.
    """
    heavier_half = np.sort(compute_ns)[(len(compute_ns) - 1) // 2 :]
    growth = heavier_half[1:] / heavier_half[:-1].clip(1)
    if not above("largest jump in the steps' work", growth.max(initial=1), _JUMP_TO_PREFILL):
        return np.where(attends_to_a_cache, StepKind.DECODE, StepKind.UNKNOWN)
    heavy_kind = np.where(attends_to_a_cache, StepKind.MIXED, StepKind.PREFILL)
    if attends_to_a_cache.all():  # some kernels of that name serve both
        heavy_kind[:] = StepKind.PREFILL
    return np.where(
        compute_ns > heavier_half[(growth > _JUMP_TO_PREFILL).argmax()], heavy_kind, StepKind.DECODE
    )
