from helpers import SAMPLE, job_of

from nsys_recipes.label.groups.peers import same_work
from nsys_recipes.label.groups.roles import assign_roles
from nsys_recipes.options import Options
from nsys_recipes.parallel.executor import Executor


def test_only_ranks_of_one_stage_do_the_same_work():
    job = job_of(SAMPLE)
    assert same_work(job, assign_roles(job, Options(), Executor(Options()))) == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
    ]
