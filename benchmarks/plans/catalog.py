"""The families of jobs. Each job of a family is a rerun of the others, under another plan.

The set "developed" is for working on predictions. The set "checked" has other models, and is for
testing predictions afterwards: only its bases leave reports.

The models have long sequences for their width, as transfers over loopback are slow. Under tensor
parallelism transfers still take half of a step or more.
"""

from dataclasses import replace

from .job import Job, Work

_A = Work("megatron", layers=16, width=1024, heads=16, length=1280, sequences=12)
_B = Work("torchtitan", layers=16, width=1536, heads=12, length=4096, sequences=8)
_C = Work(
    "megatron",
    layers=24,
    width=768,
    heads=12,
    length=1536,
    sequences=8,
    distributed_optimizer=True,
    sequence_parallel=True,
)
_D = Work("torchtitan", layers=24, width=1792, heads=14, length=2560, sequences=12)
_E = Work("torchtitan", layers=8, width=4096, heads=32, length=1024, sequences=12)

# These have a head as large as several layers, and are recorded without a pipeline.
_F = replace(_A, layers=8, sequences=16, vocabulary=32768, distributed_optimizer=True)
_G = replace(_B, layers=8, width=1280, heads=10, sequences=4, vocabulary=32768)

# Its kernels are so short that the hosts set the pace.
_I = Work("megatron", layers=16, width=512, heads=8, length=512, sequences=12)


def _unprofiled(jobs: dict[str, Job]) -> dict[str, Job]:
    return {name: replace(job, profiler="none") for name, job in jobs.items()}


FAMILIES: dict[str, dict[str, Job]] = {
    "a": {
        "a-tp2-pp2": Job(_A, tp=2, pp=2),
        "a-tp2-pp2-interleaved": Job(_A, tp=2, pp=2, schedule="interleaved", chunks=2),
        "a-pp4": Job(_A, pp=4),
        "a-pp2-dp2": Job(_A, pp=2, dp=2),
        "a-tp2-pp2-recomputed": Job(_A, tp=2, pp=2, recompute=True),
    },
    "uneven": {
        "uneven-pp4-interleaved": Job(
            replace(_A, layers=20, sequences=8),
            pp=4,
            schedule="interleaved",
            chunks=2,
            outer_layers=4,
        )
    },
    "slow": {"slow-pp4": Job(_A, pp=4, slow_rank=2)},
    "b": {
        "b-pp4": Job(_B, pp=4),
        "b-pp4-dualpipev": Job(_B, pp=4, schedule="dualpipev", chunks=2),
        "b-pp4-gpipe": Job(_B, pp=4, schedule="gpipe"),
        "b-pp4-zero-bubble": Job(_B, pp=4, schedule="interleaved-zero-bubble", chunks=2),
        "b-pp2-dp2": Job(_B, pp=2, dp=2),
        "b-pp2-dp2-interleaved": Job(_B, pp=2, dp=2, schedule="interleaved", chunks=2),
        "b-pp4-pytorch": Job(_B, pp=4, profiler="pytorch"),
    },
    "c": {
        "c-tp2-pp2": Job(_C, tp=2, pp=2),
        "c-pp4-interleaved": Job(_C, pp=4, schedule="interleaved", chunks=2),
        **_unprofiled(
            {
                "c-pp4": Job(_C, pp=4),
                "c-pp4-three-chunks": Job(_C, pp=4, schedule="interleaved", chunks=3),
                "c-pp2-dp2": Job(_C, pp=2, dp=2),
                "c-tp2-pp2-interleaved": Job(_C, tp=2, pp=2, schedule="interleaved", chunks=2),
                "c-tp2-pp2-recomputed": Job(_C, tp=2, pp=2, recompute=True),
                "c-tp2-pp4": Job(_C, tp=2, pp=4),
                "c-pp4-dp2": Job(_C, pp=4, dp=2),
            }
        ),
    },
    "d": {
        "d-pp4": Job(_D, pp=4),
        "d-pp4-dualpipev": Job(_D, pp=4, schedule="dualpipev", chunks=2),
        **_unprofiled(
            {
                "d-pp4-zbv": Job(_D, pp=4, schedule="zbv", chunks=2),
                "d-pp4-interleaved": Job(_D, pp=4, schedule="interleaved", chunks=2),
                "d-pp4-zero-bubble": Job(_D, pp=4, schedule="interleaved-zero-bubble", chunks=2),
                "d-pp4-gpipe": Job(_D, pp=4, schedule="gpipe"),
                "d-pp4-recomputed": Job(_D, pp=4, recompute=True),
            }
        ),
    },
    "e": {"e-tp2-pp2": Job(_E, tp=2, pp=2), "e-pp4": Job(_E, pp=4, profiler="none")},
    "f": {
        "f-dp4": Job(_F, dp=4),
        "f-tp2-dp2": Job(_F, tp=2, dp=2),
        "f-pp4": Job(_F, pp=4),
        "f-pp2-dp2": Job(_F, pp=2, dp=2),
    },
    "g": {"g-dp4": Job(_G, dp=4), "g-pp4": Job(_G, pp=4, profiler="none")},
    "i": {
        "i-pp4": Job(_I, pp=4),
        "i-pp4-interleaved": Job(_I, pp=4, schedule="interleaved", chunks=2),
    },
}
SETS = {"developed": ["a", "uneven", "slow", "b", "f", "i"], "checked": ["c", "d", "e", "g"]}
SET_OF = {family: name for name, families in SETS.items() for family in families}
FAMILY_OF = {name: family for family, jobs in FAMILIES.items() for name in jobs}
JOBS = {name: job for jobs in FAMILIES.values() for name, job in jobs.items()}
