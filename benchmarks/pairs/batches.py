"""The ways in which a batch reaches the GPU."""

import itertools
import random
import statistics
from collections.abc import Iterator

import numpy as np
import torch

from . import models
from .job import Job, Text
from .models import Batch

_LENGTHS_PERIOD = 4  # in steps, so that the profiled steps see the same lengths as the timed ones
_SORTED_NUMBERS = 65536


class SlowTexts:
    """A data set that spends CPU time on each sample, as decoding or tokenizing does."""

    def __init__(self, text: Text, sorts: int) -> None:
        self._text = text
        self._sorts = sorts

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> Batch:
        generator = np.random.default_rng(index)
        for _ in range(self._sorts):
            generator.random(_SORTED_NUMBERS).sort()
        tokens = torch.from_numpy(generator.integers(self._text.vocabulary, size=self._text.length))
        return tokens, tokens


def batches(job: Job, rank: int) -> Iterator[Batch]:
    """This rank's batches, each on the GPU by the time a kernel needs it."""
    if job.data == "loader":
        assert isinstance(job.model, Text)
        texts = SlowTexts(job.model, job.sorts_per_sample)
        loader = torch.utils.data.DataLoader(texts, job.batch, num_workers=job.workers)
        return map(_to_gpu, loader)
    if job.data == "device":
        lengths = [None] if job.lengths == "fixed" else _lengths(job, rank)
        return itertools.cycle([_to_gpu(models.random_batch(job, length)) for length in lengths])
    on_host = [models.random_batch(job) for _ in range(2)]
    pinned = job.data == "pinned"
    if pinned:
        on_host = [(inputs.pin_memory(), labels.pin_memory()) for inputs, labels in on_host]
    return (_to_gpu(batch, non_blocking=pinned) for batch in itertools.cycle(on_host))


def _to_gpu(batch: Batch, non_blocking: bool = False) -> Batch:
    inputs, labels = batch
    return inputs.cuda(non_blocking=non_blocking), labels.cuda(non_blocking=non_blocking)


def _lengths(job: Job, rank: int) -> list[int]:
    """A rank's lengths: from half to 1.5 times the model's, or the mean of all ranks' lengths."""
    assert isinstance(job.model, Text)
    choices = range(job.model.length // 2, job.model.length * 3 // 2 + 1, 64)
    drawn = random.Random(0).choices(choices, k=job.ranks * _LENGTHS_PERIOD)
    if job.lengths == "mean":
        return [round(statistics.mean(drawn))]
    return drawn[rank :: job.ranks]
