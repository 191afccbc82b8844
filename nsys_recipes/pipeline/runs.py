"""Get one run, from reports or from a bundle, with its answers, its baseline and its metrics."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..bundle.outcome import RunData, amended
from ..common.errors import Notice
from ..findings import metrics
from ..findings.comparison.comparable import caveats, doubts, prefixed
from ..options import Options
from ..parallel.executor import Executor
from ..views.display import Result
from .from_bundle import from_bundle, given_bundle, is_bundle, open_run
from .questions import answer

# Reports or a bundle, by their path, or a run that the library was given.
RunSource = str | Result


def _as_result(run: RunData) -> Result:
    return Result(run.summary, run.tables, run.path)


def _warnings_beside(baseline: Result, run: Result) -> list[Notice]:
    """List the warnings about comparing the two runs, then the run's own, then the baseline's."""
    have_steps = not baseline.steps.empty and not run.steps.empty
    about_both = list(doubts(baseline, run)) if have_steps else []
    notices = [*about_both, *run.record.warnings, *prefixed("The baseline", caveats(baseline))]
    return list(dict.fromkeys(notices))


@dataclass(frozen=True)
class Runs:
    """A source of analysed runs, which all share one set of flags and one executor."""

    options: Options
    executor: Executor
    chosen_metrics: dict[str, metrics.Metric]
    spare: Path | None  # see `from_reports`

    def _from_reports(self, options: Options, recipe: str | None) -> RunData:
        from .from_reports import from_reports  # a question to a bundle needs no reader

        return from_reports(options, recipe, self.executor, self.spare)

    def to_compare(self, source: RunSource) -> Result:
        """Get a baseline or a run of a comparison. A bundle is taken as it was made."""
        if isinstance(source, Result):
            return source
        if is_bundle(source):
            return _as_result(open_run(source))
        options = replace(
            self.options,
            input=(source,),
            subtimerange=(),
            what_if=(),
            plan=None,
            unprofiled_step=None,
            perfetto=False,
        )
        return _as_result(answer(self._from_reports(options, None), options, self.executor))

    def of_input(self, recipe: str | None, baseline: RunSource | None) -> Result:
        """Get the run of --input. `recipe` is given if its bundle is to be written."""
        before = self.to_compare(baseline) if baseline else None
        if bundle := given_bundle(self.options):
            run = from_bundle(bundle, self.options)
            self.executor.prepare(task_bytes=0, shared_paths=[run.tables.folder])
        else:
            run = self._from_reports(self.options, recipe)
        result = _as_result(answer(run, self.options, self.executor))

        if self.options.comm_role:
            from ..label.groups.flags import patterns_used

            runs = filter(None, (result, before))
            patterns_used([each.communicators for each in runs], self.options)
        if before is not None:
            result = amended(result, warnings=_warnings_beside(before, result))
        return metrics.evaluate(replace(result, baseline=before), self.chosen_metrics)
