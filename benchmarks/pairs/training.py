"""A plain PyTorch training step, with whichever faults its job asks for."""

import contextlib
import gc
import tempfile
import time
from typing import Any

import numpy as np
import torch

from . import models
from .batches import batches
from .job import Job, Step

_LEARNING_RATE = 1e-5
_LIVE_OBJECTS = 2_000_000  # that a garbage collection has to visit


class CpuAdamW:
    """AdamW on the host's copies of the parameters, as an offloading optimizer has it."""

    def __init__(self, parameters: list[torch.Tensor]) -> None:
        self._parameters = parameters
        self._copies = [parameter.detach().cpu() for parameter in parameters]
        self._adamw = torch.optim.AdamW(self._copies, lr=_LEARNING_RATE)

    def step(self) -> None:
        """Fetch the gradients, update the copies and send them back."""
        for parameter, copy in zip(self._parameters, self._copies):
            copy.grad = parameter.grad.cpu()
        self._adamw.step()
        for parameter, copy in zip(self._parameters, self._copies):
            parameter.detach().copy_(copy)

    def zero_grad(self) -> None:
        """Drop the gradients on the GPU."""
        for parameter in self._parameters:
            parameter.grad = None


def log_histograms(model: Any) -> None:
    """Make a histogram of each weight, write them to a file and wait as if for a server."""
    samples = [w.detach().flatten()[::64].float().cpu().numpy() for w in model.parameters()]
    histograms = [np.histogram(sample, bins=64)[0] for sample in samples]
    with tempfile.TemporaryFile() as file:
        file.write(np.concatenate(histograms).tobytes())
        file.write(np.concatenate(samples).tobytes())
    time.sleep(0.015)


def gradient_spectra(model: Any) -> list[float]:
    """The largest singular value of a corner of each matrix's gradient."""
    matrices = [w.grad for w in model.parameters() if w.dim() > 1]
    return [float(np.linalg.norm(g[:192, :192].float().cpu().numpy(), 2)) for g in matrices]


def average_with_mpi(model: Any) -> None:
    """Average the ranks' gradients on the host, while the GPU has nothing to do."""
    from mpi4py import MPI

    gradients = [parameter.grad for parameter in model.parameters()]
    flat = torch.cat([gradient.flatten() for gradient in gradients]).cpu()
    MPI.COMM_WORLD.Barrier()
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, flat.numpy())
    means = (flat.cuda() / MPI.COMM_WORLD.size).split([gradient.numel() for gradient in gradients])
    for gradient, mean in zip(gradients, means):
        gradient.copy_(mean.view_as(gradient))


class Trainer:
    """One rank's model, optimizer and data."""

    def __init__(self, job: Job, rank: int) -> None:
        self._job = job
        self._rank = rank
        with torch.device("cuda"):
            self._model = models.build(job)
        self._optimizer = _optimizer(job, list(self._model.parameters()))
        self._batches = batches(job, rank)
        if job.compiled:
            self._model = torch.compile(self._model)
        if job.ranks > 1 and not job.mpi:
            self._model = torch.nn.parallel.DistributedDataParallel(self._model)
        self._live_objects = [[n] for n in range(_LIVE_OBJECTS if job.collect_garbage else 0)]

    def step(self, number: int) -> None:
        """Train for one step."""
        job = self._job
        if job.collect_garbage and number % job.ranks == self._rank:
            gc.collect()
        for remaining in reversed(range(job.micro_batches)):
            local = remaining and job.ranks > 1 and job.reduce_once
            with self._model.no_sync() if local else contextlib.nullcontext():
                models.loss(job, self._model, next(self._batches)).backward()
        if job.mpi:
            average_with_mpi(self._model)
        if job.host_code == "histograms":
            log_histograms(self._model)
        elif job.host_code == "spectra":
            gradient_spectra(self._model)
        self._optimizer.step()
        self._optimizer.zero_grad()
        if job.empty_cache:
            torch.cuda.empty_cache()


def _optimizer(job: Job, parameters: list[torch.Tensor]) -> Any:
    if job.optimizer == "cpu-adamw":
        return CpuAdamW(parameters)
    if job.optimizer == "sgd":
        return torch.optim.SGD(parameters, lr=_LEARNING_RATE, momentum=0.9)
    fused = True if job.optimizer == "fused-adamw" else None  # False would turn foreach off too
    return torch.optim.AdamW(parameters, lr=_LEARNING_RATE, fused=fused, capturable=job.graphed)


def _graphed(step: Step) -> Step:
    """Capture a whole step in a CUDA graph, after the warm-up on a side stream that this needs."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for number in range(3):
            step(number)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(0)

    def replay(_: int, keep_alive: Step = step) -> None:  # The graph uses the trainer's tensors.
        graph.replay()

    return replay


def make_step(job: Job, rank: int) -> Step:
    """Set the job up, and compile or capture it if it asks for that."""
    torch.backends.cuda.matmul.allow_tf32 = job.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = job.precision == "tf32"
    step = Trainer(job, rank).step
    if job.compiled:
        step(0)
        torch.cuda.empty_cache()  # Other runs may need the memory before this one's turn.
    return _graphed(step) if job.graphed else step
