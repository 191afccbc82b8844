"""What the launch environment and command line say of a job.

Both can hold secrets. Only the variables and flags named here are read, and only numbers are kept.
"""

import re
from dataclasses import dataclass, field

from .tables import Tables

# Set per task by a scheduler. Processes that one task starts inherit them, so they can be equal on all ranks.
TASK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_RANKS = ("RANK", *TASK_VARIABLES)
_TASKS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")
_VARIABLE = rf'({"|".join((*_RANKS, *_TASKS, "WORLD_SIZE"))})="?([0-9]{{1,7}})"?'
# Megatron-LM, vLLM, SGLang and torchrun.
_SIZES = {
    "tp": r"--tensor-(?:model-)?parallel-size|--tp-size|-tp",
    "pp": r"--pipeline-(?:model-)?parallel-size|--pp-size|-pp",
    "dp": r"--data-parallel-size|--dp-size|-dp",
    "ep": r"--expert-(?:model-)?parallel-size|--ep-size",
    "cp": r"--context-parallel-size",
    "nodes": r"--nnodes",
    "per_node": r"--nproc-per-node",
}


@dataclass
class Launch:
    host: str | None = None
    claims: dict[str, int] = field(default_factory=dict)
    world_size: int | None = None
    declared: dict[str, int] = field(default_factory=dict)
    declared_order: str | None = None


def _variables(export: Tables) -> dict[str, int]:
    rows = export.pairs("META_DATA_CAPTURE", "^PROCESS_0:ENVIRONMENT_VARIABLE$", f"^{_VARIABLE}$")
    rows = rows or export.pairs("TARGET_INFO_SYSTEM_ENV", "^DeviceEnvironment$")
    found = re.findall(rf"(?:^|;){_VARIABLE}(?=;|$)", ";".join(value for _, value in rows))
    return {name: int(value) for name, value in found}


def read_launch(export: Tables, processes: int) -> Launch:
    variables = _variables(export)
    rows = export.pairs("META_DATA_CAPTURE", "^PROCESS_0:ARGUMENT_[0-9]+$")
    command = " ".join(value for _, value in sorted(rows, key=lambda row: (len(row[0]), row[0])))
    command = command.replace("_", "-")
    sizes = {
        name: int(found[-1])
        for name, flag in _SIZES.items()
        if (found := re.findall(rf"(?<!\S)(?:{flag})[ =]+([1-9][0-9]{{0,5}})(?!\S)", command))
    }
    nodes, per_node = sizes.pop("nodes", None), sizes.pop("per_node", None)
    launch = Launch(declared=sizes)
    launch.host = next((value for _, value in export.pairs("TARGET_INFO_SYSTEM_ENV", "^Hostname$")), None)
    if "--use-tp-pp-dp-mapping" in command:
        launch.declared_order = "tp-cp-ep-pp-dp"
    if nodes and (per_node or processes > 1):
        launch.world_size = nodes * (per_node or processes)
    elif variables.get("WORLD_SIZE", 0) >= processes:
        launch.world_size = variables["WORLD_SIZE"]
    elif tasks := next((variables[name] for name in _TASKS if variables.get(name, 0) > 1), None):
        launch.world_size = tasks * processes
    if processes == 1:
        launch.claims = {name: variables[name] for name in _RANKS if name in variables}
    return launch
