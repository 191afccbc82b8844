"""Simulate a training job's GPU timeline, keeping the true role and wait of every kernel.

The ranks of one pipeline stage run the same program, so each operation is an array with a value per
rank. Each stage is a generator, which yields while it waits for another. The kernels' lengths are
round numbers of a realistic order.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
US = 1000
COMPUTE_STREAM = 7
BLOCKS = 16  # of a grid
_LAYER_US = 950  # about what a layer computes in a forward pass
STREAMS = {"dp": 16, "other": 20, "tp": 24, "pp": 28, "ep": 32, "cp": 36}
NCCL_KERNELS = {
    "AllReduce": "ncclDevKernel_AllReduce_Sum_bf16_RING_LL",
    "AllGather": "ncclDevKernel_AllGather_RING_LL",
    "ReduceScatter": "ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL",
    "AlltoAll": "ncclDevKernel_SendRecv",
    "SendRecv": "ncclDevKernel_SendRecv",
    "Scalar": "ncclDevKernel_AllReduce_Sum_f32_TREE_LL",
}


@dataclass(frozen=True)
class Job:
    """What to simulate: the layout, the model, the network, and what is wrong."""

    tp: int = 1
    pp: int = 1
    dp: int = 1
    ep: int = 1  # within DP
    cp: int = 1
    order: str = "tp-cp-dp-pp"
    layers: int = 4  # per stage
    micro: int = 4
    steps: int = 6
    filler: int = 1  # elementwise kernels after each matrix product
    sequence_parallel: bool = False
    sharding: str = ""  # "optimizer" or "weights"
    overlap: bool = True  # of gradient reduction with the backward pass
    context: str = "ring"  # or "ulysses" or "gather"
    tied_embeddings: bool = False
    inline: bool = False  # blocking calls run on the compute stream
    kernel_factors: dict[str, float] = field(default_factory=dict)  # on lengths, by name
    jitter: float = 0.01
    end_jitter_ns: int = 0
    overlap_slowdown: float = 1
    slow_gpu: dict[int, float] = field(default_factory=dict)
    slow_kernels: dict[tuple[int, str], float] = field(default_factory=dict)  # by rank and name
    slow_host: dict[int, int] = field(default_factory=dict)  # nanoseconds before each step
    slow_steps: tuple[int, ...] | None = None
    pauses: dict[tuple[int, int], int] = field(default_factory=dict)  # by rank and step
    slow_links: dict[tuple[str, int], float] = field(default_factory=dict)  # by role and one member
    stage_layers: dict[int, int] = field(default_factory=dict)  # where they differ from `layers`
    stage_widths: dict[int, float] = field(default_factory=dict)  # on the size of its kernels
    head: float = 0  # the last stage's further work, as a part of that of `layers`
    step_spread: float = 0  # of the layers' work, from step to step on all ranks alike
    length_spread: float = 0  # likewise, but for each DP replica by itself
    transfer_jitter: float = 0  # the mean delay of a collective, as a part of its transfer
    host_jitter_ns: int = 0  # the mean of each host's delay before each step
    bus_gb_s: float = 100
    activation_bytes: int = 4 * 2**20
    bucket_bytes: int = 24 * 2**20
    seed: int = 0

    @property
    def world(self) -> int:
        """The number of ranks."""
        return self.tp * self.cp * self.dp * self.pp

    def grid(self) -> Array:
        """Rank numbers, indexed by pp, dp, cp, tp."""
        axes = self.order.split("-")[::-1]
        ranks = np.arange(self.world).reshape([getattr(self, axis) for axis in axes])
        return ranks.transpose([axes.index(axis) for axis in ("pp", "dp", "cp", "tp")])


class Kernel(NamedTuple):
    """One kernel of all ranks of a stage. Without a role, it computes."""

    name: str
    stream: int
    step: int
    start: Array
    end: Array
    role: str = ""
    communicator: str = ""
    calls: tuple[tuple[str, int, Array | int], ...] = ()  # name, bytes, peer
    wait: Array | int = 0
    blocks: int = BLOCKS


class Stage:
    """The ranks of one pipeline stage, and the kernels that they have run so far."""

    def __init__(self, job: Job, index: int, mail: dict[Any, list[Array]]) -> None:
        self.job, self.index, self.mail = job, index, mail
        grid = job.grid()
        self.ranks = grid[index].ravel()
        places = np.arange(len(self.ranks)).reshape(grid.shape[1:])
        # Each row lists the places in `ranks` of one group.
        self.groups = {
            "tp": places.reshape(-1, job.tp),
            "cp": places.transpose(0, 2, 1).reshape(-1, job.cp),
            "dp": places.transpose(2, 0, 1).reshape(job.tp, -1),
            "ep": places.transpose(1, 2, 0).reshape(-1, job.ep),
        }
        self.random = np.random.default_rng([job.seed, index])
        self.now = np.full(len(self.ranks), 5000 * US)
        self.background = self.now.copy()  # when the DP stream is free
        self.kernels: list[Kernel] = []
        self.step = 0
        self.taken: dict[Any, int] = defaultdict(int)
        self.speed = np.array([job.slow_gpu.get(rank, 1.0) for rank in self.ranks])
        self.layers = job.stage_layers.get(index, job.layers)
        self.width = job.stage_widths.get(index, 1)
        self.load = np.ones(len(self.ranks))  # of the layers, in the current step

    @property
    def struck(self) -> bool:
        """Whether the slow GPUs and hosts are slow in the current step."""
        return self.job.slow_steps is None or self.step in self.job.slow_steps

    def compute(self, name: str, microseconds: float) -> None:
        """Run a kernel on the compute stream. Its grid follows its size, unless it is a product."""
        microseconds *= self.job.kernel_factors.get(name, 1) * self.width
        blocks = BLOCKS if "gemm" in name else round(BLOCKS * self.width)
        length = microseconds * US * self.random.normal(1, self.job.jitter, len(self.ranks))
        length *= self.load * (self.speed if self.struck else 1)
        for (rank, slow_name), factor in self.job.slow_kernels.items():
            length[(self.ranks == rank) & (name == slow_name)] *= factor
        length *= np.where(self.background > self.now + length, self.job.overlap_slowdown, 1)
        start = self.now + US
        self.now = start + length.astype(np.int64)
        self.kernels.append(Kernel(name, COMPUTE_STREAM, self.step, start, self.now, blocks=blocks))

    def product(self, count: int = 1) -> None:
        """Run matrix products, each with its elementwise kernels."""
        for _ in range(count):
            self.compute("sm90_xmma_gemm_bf16", 200)
            for _ in range(self.job.filler):
                self.compute("vectorized_elementwise_kernel", 8)

    def _slowness(self, role: str) -> Array:
        """For each rank, the factor on one transfer in its group of that role."""
        factor = np.ones(len(self.ranks))
        if role in self.groups:
            groups = self.groups[role]
            for (slow_role, rank), slower in self.job.slow_links.items():
                if slow_role == role:
                    factor[groups[(self.ranks[groups] == rank).any(axis=1)]] = slower
            if self.job.transfer_jitter:
                factor[groups] *= 1 + self.random.exponential(
                    self.job.transfer_jitter, (len(groups), 1)
                )
        return factor

    def _emit(
        self,
        role: str,
        op: str,
        start: Array,
        last: Array,
        moved: float,
        background: bool,
        **more: Any,
    ) -> None:
        transfer = max(round(moved / self.job.bus_gb_s), 5 * US) * self._slowness(role)
        end = last + transfer.astype(np.int64)
        end = end + self.random.integers(0, self.job.end_jitter_ns + 1, len(end))
        stream = (
            COMPUTE_STREAM if self.job.inline and not background and role != "pp" else STREAMS[role]
        )
        more.setdefault("communicator", role)
        self.kernels.append(
            Kernel(NCCL_KERNELS[op], stream, self.step, start, end, role, wait=last - start, **more)
        )
        if background:
            self.background = end
        else:
            self.now = end

    def _latest(self, role: str, start: Array) -> Array:
        last = np.empty_like(start)
        last[self.groups[role]] = start[self.groups[role]].max(axis=1, keepdims=True)
        return last

    def collective(self, role: str, op: str, size: int, background: bool = False) -> None:
        """Run one in each of the role's groups. `size` is the whole tensor's, in bytes."""
        if (n := self.groups[role].shape[1]) > 1:
            start = (np.maximum(self.now, self.background) if background else self.now) + US
            argument = size if op == "AllReduce" else size // n
            moved = argument * (2 * (n - 1) / n if op == "AllReduce" else n - 1)
            self._emit(
                role,
                op,
                start,
                self._latest(role, start),
                moved,
                background,
                calls=((op, argument, -1),),
            )

    def _meet(
        self, post: list[Any], expect: list[Any]
    ) -> Generator[None, None, tuple[Array, Array]]:
        """Announce a kernel's start to other stages, and wait until they have announced theirs."""
        start = last = self.now + US
        for key in post:
            self.mail[key].append(start)
        for key in expect:
            while len(self.mail[key]) <= self.taken[key]:
                yield
            last = np.maximum(last, self.mail[key][self.taken[key]])
            self.taken[key] += 1
        return start, last

    def exchange(self, peer: int, *directions: str) -> Iterator[None]:
        """Send to another stage, receive from it, or both in one kernel, if there is that stage."""
        if 0 <= peer < self.job.pp:
            opposite = {"Send": "Recv", "Recv": "Send"}
            start, last = yield from self._meet(
                [(self.index, peer, d) for d in directions],
                [(peer, self.index, opposite[d]) for d in directions],
            )
            size = self.job.activation_bytes
            self._emit(
                "pp",
                "SendRecv",
                start,
                last,
                size,
                False,
                calls=tuple((d, size, peer) for d in directions),
            )

    def across_stages(self, name: str, stages: list[int], size: int) -> Iterator[None]:
        """An all-reduce between stages: of tied embeddings, or of the gradient norm ("other")."""
        start, last = yield from self._meet(
            [(name, self.index)], [(name, stage) for stage in stages]
        )
        role, op = ("other", "Scalar") if name == "other" else ("pp", "AllReduce")
        last = self._latest("tp", last) if name == "other" else last
        self._emit(
            role, op, start, last, size, False, communicator=name, calls=(("AllReduce", size, -1),)
        )

    def attention(self, name: str) -> None:
        """An attention kernel, with the exchanges of context parallelism around it."""
        job, size = self.job, self.job.activation_bytes
        if job.context == "ring":
            position = np.argsort(self.groups["cp"].ravel()) % job.cp
            for _ in range(job.cp - 1):
                start = self.now + US
                calls = (
                    ("Send", size, (position + 1) % job.cp),
                    ("Recv", size, (position - 1) % job.cp),
                )
                last = np.empty_like(start)
                ring = start[self.groups["cp"]]
                last[self.groups["cp"]] = np.max(
                    [np.roll(ring, k, axis=1) for k in (-1, 0, 1)], axis=0
                )
                self._emit("cp", "SendRecv", start, last, size, False, calls=calls)
                self.compute(name, 100)
        else:
            self.collective("cp", "AlltoAll" if job.context == "ulysses" else "AllGather", size)
        self.compute(name, 100)
        if job.context == "ulysses" or (job.context == "gather" and "bwd" in name):
            self.collective("cp", "AlltoAll" if job.context == "ulysses" else "ReduceScatter", size)

    def layer(self, backward: bool, reduces: bool) -> None:
        """Attention and the MLP or experts. With `reduces`, its gradients are then reduced."""
        job, size, count = self.job, self.job.activation_bytes, 2 if backward else 1
        if job.sharding == "weights":
            self.now = np.maximum(self.now, self.background)
            self.collective("dp", "AllGather", job.bucket_bytes, background=True)
        for attends in (False, True) if backward else (True, False):
            self.compute("layer_norm_backward_kernel" if backward else "layer_norm_kernel", 10)
            experts = job.ep > 1 and not attends
            if job.sequence_parallel:
                self.collective("tp", "AllGather", size)
            if experts:
                self.collective("ep", "AlltoAll", size)
            self.product(count)
            if attends:
                self.attention("flash_bwd_kernel" if backward else "flash_fwd_kernel")
            self.product(count)
            if experts:
                self.collective("ep", "AlltoAll", size)
            self.collective("tp", "ReduceScatter" if job.sequence_parallel else "AllReduce", size)
        if backward and (job.sharding == "weights" or (reduces and job.overlap)):
            self._reduce_gradients()

    def _head(self, backward: bool) -> None:
        """The product with the vocabulary and the loss, if the job has them on this stage."""
        if self.job.head and self.index == self.job.pp - 1:
            microseconds = self.job.head * self.job.layers * _LAYER_US * (2 if backward else 1)
            self.compute("sm90_xmma_gemm_bf16", 0.8 * microseconds)
            self.compute("softmax_backward" if backward else "softmax_forward", 0.2 * microseconds)

    def _layers(self, backward: bool, reduces: bool = False) -> None:
        if backward:
            self._head(backward)
        for _ in range(self.layers):
            self.layer(backward, reduces)
        if not backward:
            self._head(backward)

    def _micro_batches(self) -> Iterator[None]:
        """The 1F1B schedule: fill the pipeline, alternate, and drain it."""
        job = self.job
        before, after = self.index - 1, self.index + 1
        filling = min(job.pp - after, job.micro)
        for _ in range(filling):
            yield from self.exchange(before, "Recv")
            self._layers(backward=False)
            yield from self.exchange(after, "Send")
        if filling < job.micro:
            yield from self.exchange(before, "Recv")
        for batch in range(filling, job.micro):
            is_last = batch == job.micro - 1
            self._layers(backward=False)
            yield from self.exchange(after, "Send", "Recv")
            self._layers(backward=True, reduces=is_last and not filling)
            yield from self.exchange(before, *(["Send"] if is_last else ["Send", "Recv"]))
        for batch in range(filling):
            yield from self.exchange(after, "Recv")
            self._layers(backward=True, reduces=batch == filling - 1)
            yield from self.exchange(before, "Send")

    def _reduce_gradients(self) -> None:
        op = "ReduceScatter" if self.job.sharding else "AllReduce"
        self.collective("dp", op, self.job.bucket_bytes, background=True)

    def _update(self) -> Iterator[None]:
        """The reductions that did not overlap the backward pass, and the optimizer."""
        job = self.job
        if not job.overlap and job.sharding != "weights":
            for _ in range(self.layers):
                self._reduce_gradients()
        self.now = np.maximum(self.now, self.background)
        if job.tied_embeddings and self.index in (0, job.pp - 1):
            yield from self.across_stages("embedding", [0, job.pp - 1], job.bucket_bytes)
        self.compute("l2norm_kernel", 20)
        if job.tp * job.pp > 1:
            yield from self.across_stages("other", list(range(job.pp)), 4)
        self.compute("multi_tensor_apply_kernel<AdamFunctor>", 300)
        if job.sharding == "optimizer":
            for _ in range(self.layers):
                self.collective("dp", "AllGather", job.bucket_bytes)

    def _begin_step(self) -> None:
        """The hosts' delays, and the size of the batch. All stages draw the same sizes."""
        job = self.job
        self.now = self.now + [job.pauses.get((rank, self.step), 0) for rank in self.ranks]
        if self.struck:
            self.now = self.now + [job.slow_host.get(rank, 0) for rank in self.ranks]
        if job.host_jitter_ns:
            self.now += self.random.exponential(job.host_jitter_ns, len(self.ranks)).astype(
                np.int64
            )
        sizes = np.random.default_rng([job.seed, job.pp, self.step])
        by_replica = sizes.lognormal(0, job.step_spread) * sizes.lognormal(
            0, job.length_spread, job.dp
        )
        self.load = np.repeat(by_replica, job.cp * job.tp)

    def run(self) -> Iterator[None]:
        """All steps."""
        for step in range(self.job.steps):
            self.step = step
            self._begin_step()
            self.compute("indexSelectLargeIndex", 10)
            yield from self._micro_batches()
            self.load = np.ones(len(self.ranks))
            yield from self._update()

    def members(self, communicator: str, place: int) -> list[int]:
        """The ranks in that communicator, for the rank at `place` in this stage."""
        if communicator in self.groups:
            rows = self.groups[communicator]
            return sorted(self.ranks[rows[(rows == place).any(axis=1)][0]].tolist())
        stages = self.job.grid().reshape(self.job.pp, -1)
        if communicator == "other":
            return sorted(stages[:, self.groups["tp"][place // self.job.tp]].ravel().tolist())
        return list(stages[[0, -1] if communicator == "embedding" else slice(None), place].tolist())


def simulate(job: Job) -> list[Stage]:
    """Let the stages take turns until all are done."""
    mail: dict[Any, list[Array]] = defaultdict(list)
    stages = [Stage(job, index, mail) for index in range(job.pp)]
    running = [stage.run() for stage in stages]
    while running:
        running = [program for program in running if next(program, "done") != "done"]
    return stages
