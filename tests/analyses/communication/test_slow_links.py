from dataclasses import replace

import pytest
from helpers import MS, analyze, calls_export, causes, findings_of

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job

JOB = Job(tp=4, dp=4, layers=2, micro=1, steps=4, overlap=False, transfer_jitter=0.1)


@pytest.mark.parametrize(
    ("slow_links", "ranks", "words"),
    [
        ({("dp", 1): 5}, [1, 5, 9, 13], "DP between ranks 1, 5, 9, 13 takes"),
        ({("dp", 6): 5, ("tp", 6): 5}, [6], "They share rank 6."),
    ],
)
def test_slow_groups_and_the_rank_that_they_share(slow_links, ranks, words, tmp_path):
    write_job(replace(JOB, slow_links=slow_links), tmp_path, ranks_per_host=4)
    result = analyze(tmp_path)
    assert causes(result) == [("slow-link", ranks)]
    assert words in findings_of(result, "slow-link")[0]["text"]


def test_the_host_that_slow_groups_share(tmp_path):
    job = replace(JOB, tp=2, dp=8, slow_links={("tp", 4): 4, ("tp", 6): 4})
    write_job(job, tmp_path, ranks_per_host=4)
    (finding,) = findings_of(analyze(tmp_path), "slow-link")
    assert finding["ranks"] == [4, 5, 6, 7] and "They share the host node1." in finding["text"]


def test_noise_is_no_slow_link(tmp_path):
    write_job(replace(JOB, transfer_jitter=1), tmp_path)
    assert causes(analyze(tmp_path)) == []


def test_a_group_with_an_unrecorded_member_is_not_judged(tmp_path):
    write_job(replace(JOB, slow_gpu={5: 3}), tmp_path, ranks=tuple(set(range(16)) - {5}))
    assert findings_of(analyze(tmp_path), "slow-link") == []


def test_a_slow_link_of_a_pipeline(tmp_path):
    lengths = [MS, 5 * MS, MS]
    for rank in range(4):
        calls = []
        for link, length in enumerate(lengths):
            if rank in (link, link + 1):
                name, peer = ("ncclSend", rank + 1) if rank == link else ("ncclRecv", rank - 1)
                payload = {"Peer rank": peer, "Message size [bytes]": 2**22}
                starts = [(1 + 6 * link + 20 * turn) * MS for turn in range(4)]
                calls += [(start, start + length, name, payload) for start in starts]
        calls_export(rank, "ncclDevKernel_SendRecv", sorted(calls, key=lambda call: call[0]))
    assert causes(analyze(tmp_path)) == [("slow-link", [1, 2])]
