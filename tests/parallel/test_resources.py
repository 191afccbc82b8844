import pytest

from nsys_recipes.parallel import resources
from nsys_recipes.trace.inputs.discover import discover
from nsys_recipes.trace.inputs.reports import memory_need


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "50000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "1000000000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {"memory/job/memory.limit_in_bytes": "1000000000"}
            | {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_control_groups_limit_the_pool(membership, files, tmp_path):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.budget(resources.ControlGroups(tmp_path, tmp_path / "cgroup")) == (1, 1e9)


def test_slurm_and_memory_limit_the_pool(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "512")
    assert resources.budget(resources.ControlGroups(tmp_path, tmp_path / "absent")) == (1, 2**29)
    with open("big.nsys-rep", "wb") as file:
        file.truncate(200 * 10**6)
    need = memory_need(discover(("big.nsys-rep",))[0])
    budgets = [resources.Budget(64, memory) for memory in (1e9, 16e9, 1e12)]
    assert [resources.worker_count(need, budget) for budget in budgets] == [1, 2, 64]
