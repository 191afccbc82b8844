"""A rank's communication as the coordinator has it: the endpoints, and handles to their kernels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ...trace.scratch import Scratch, Stored
from .endpoints import Collectives, Endpoint, FoundTraffic
from .operations import Messages, Unanswered


@dataclass(frozen=True, eq=False, repr=False)
class KernelsByEndpoint(Collectives):
    """A rank's communication kernels, sorted by endpoint.

    Within an endpoint, the collectives come before the sends and receives with known peers. A
    kernel's *index* is its row among those of its endpoint.
    """

    row: Array  # among the rank's communication kernels, in the trace's order


class EndpointRows(NamedTuple):
    """The rows that one endpoint has in `Traffic.kernels` and in `Traffic.messages`."""

    first: int
    first_exchange: int  # the first of its sends and receives with known peers
    stop: int
    first_message: int
    stop_message: int


class Traffic(NamedTuple):
    """One rank's endpoints, with handles to their kernels and messages in scratch files."""

    kernels: Stored[KernelsByEndpoint]
    messages: Stored[Messages]  # sorted by endpoint; `row` is the kernel's index in its endpoint
    endpoints: tuple[Endpoint, ...]
    rows: tuple[EndpointRows, ...]  # for each endpoint
    has_fused_kernels: bool
    unanswered: tuple[Unanswered, ...]
    longest_ns: int  # the duration of the longest communication kernel
    last_end_ns: int  # the latest end of a communication kernel


def store_traffic(found: FoundTraffic, scratch: Scratch) -> Traffic:
    """Store the kernels and messages, sorted so that any endpoint's can be read at once."""
    kernels, messages = found.collectives, found.messages
    endpoints = np.arange(len(found.endpoints) + 1)
    key = 2 * kernels.endpoint.astype(np.int64)
    key[messages.row[messages.peer >= 0]] += 1
    order = np.argsort(key, kind="stable").astype(np.int32)
    first, first_exchange = np.searchsorted(key[order], [2 * endpoints, 2 * endpoints + 1])

    index_in_endpoint = np.empty_like(order)
    index_in_endpoint[order] = np.arange(len(order)) - first[kernels.endpoint[order]]
    of_message = kernels.endpoint[messages.row]
    message_order = np.argsort(of_message, kind="stable")
    first_message = np.searchsorted(of_message[message_order], endpoints)
    edges = (first, first_exchange, first[1:], first_message, first_message[1:])
    return Traffic(
        kernels=scratch.put(KernelsByEndpoint(**kernels.take(order).columns(), row=order)),
        messages=scratch.put(
            replace(messages, row=index_in_endpoint[messages.row]).take(message_order)
        ),
        endpoints=found.endpoints,
        rows=tuple(map(EndpointRows, *(each.tolist() for each in edges))),
        has_fused_kernels=found.has_fused_kernels,
        unanswered=found.unanswered,
        longest_ns=int(kernels.duration.max(initial=0)),
        last_end_ns=int(kernels.end.max(initial=0)),
    )
