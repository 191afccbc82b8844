"""Label a job: scan each report alone, and then infer what needs several ranks together."""

from functools import partial
from typing import NamedTuple

from ..common.errors import Notice, RecipeError, Unreadable
from ..options import Options
from ..parallel.executor import Executor
from ..trace.inputs.discover import Source
from ..trace.inputs.reports import Reports
from ..trace.scratch import Scratch
from .groups.roles import assign_roles
from .job import JobLabels
from .matching.matches import match_job
from .matching.waits import split_waits
from .ranks.captures import choose_capture
from .ranks.job import Job, assemble_job
from .ranks.rank import Scan, scan_trace


class _Scanned(NamedTuple):
    """A report's ranks, or why it cannot be read."""

    ranks: list[Scan]
    failure: str | None = None


def _scan_report(reports: Reports, options: Options, scratch: Scratch, source: Source) -> _Scanned:
    try:
        path, count = reports.choose(source)
        ranks = [
            scan_trace(reports.trace(path, position), source, path, position, options, scratch)
            for position in range(count)
        ]
    except Unreadable as error:
        return _Scanned([], str(error))
    return _Scanned(ranks)


def scan_job(
    sources: list[Source], reports: Reports, options: Options, scratch: Scratch, executor: Executor
) -> tuple[Job, list[Notice]]:
    """Read the reports, and return their job with the warnings about them.

    Reports that cannot be read are left out. If none can be read, this raises RecipeError.
    """
    reports = reports._replace(threads=executor.threads_for(len(sources)))
    scanned = executor.map(partial(_scan_report, reports, options, scratch), sources, "Reading")
    failures = [report.failure for report in scanned if report.failure]
    if len(failures) == len(sources):
        first, *others = failures
        raise RecipeError(f"{first} Nor can the other {len(others)} be read." if others else first)

    chosen, of_captures = choose_capture([report.ranks for report in scanned], options.capture)
    job = assemble_job(chosen, options.name)
    left_out = [Notice("unreadable-report", f"Left out {failure}") for failure in failures]
    return job, left_out + of_captures + job.notices


def label_job(
    sources: list[Source], reports: Reports, options: Options, scratch: Scratch, executor: Executor
) -> JobLabels:
    """Infer the ranks, steps, roles, clocks and waits. Tables of kernels are left in `scratch`."""
    job, notices = scan_job(sources, reports, options, scratch, executor)
    executor.expect_job_of(job.communication_size)
    roles = assign_roles(job, options, executor)
    matched = match_job(job, roles.communicators, scratch, executor)
    waits = split_waits(job, matched, scratch, executor)
    return JobLabels(job, roles, matched, waits, notices)
