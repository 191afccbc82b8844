"""Get an analysed run from a bundle that is given as --input, and refuse what needs its reports."""

from pathlib import Path

from ..bundle.loading import bundle_kind, read_bundle, refuse_incomplete_bundle
from ..bundle.outcome import RunData, amended, has_events
from ..common.errors import Notice, RecipeError
from ..common.machine import expand_user
from ..common.text import some
from ..common.version import VERSION
from ..options import Options, flag_name
from .stages import analysis_flags, labelling_flags, refuse_omissions

# These warnings were about writing the bundle, and say nothing of its run.
_ABOUT_WRITING = ("output-exists", "notebook-kept")


def is_bundle(path: str) -> bool:
    """Say whether a typed path is a bundle of one run or of a comparison."""
    return bundle_kind(Path(expand_user(path))) is not None


def given_bundle(options: Options) -> str | None:
    """Return the bundle that --input names, or None if it names any reports.

    A bundle among reports is passed over. Several bundles raise RecipeError.
    """
    if len(options.input) == 1:
        refuse_incomplete_bundle(Path(expand_user(options.input[0])))
    if not options.input or not all(map(is_bundle, options.input)):
        return None
    if len(options.input) > 1:
        raise RecipeError(
            f"--input names several bundles ({some(list(options.input))}). Give one, or compare "
            "them with compute_comm_compare."
        )
    return options.input[0]


def open_run(bundle: str) -> RunData:
    """Open the bundle of one run, as it was made."""
    run = read_bundle(bundle)
    if not isinstance(run, RunData):
        raise RecipeError(
            f"{bundle} is a comparison, not one run. Give reports, or the bundle of one run."
        )
    return run


def _require_no_reports(bundle: str, run: RunData, options: Options) -> None:
    """Raise RecipeError if one of the flags cannot be answered without the reports."""
    given = labelling_flags(options) | analysis_flags(options)
    given.pop("peak_tflops", None)  # it also serves the metrics
    if given:
        flag = flag_name("filter_time" if options.filter_time else next(iter(given)))
        raise RecipeError(
            f"{flag} needs the reports, and {bundle} is a bundle. Give the reports as --input. A "
            "bundle answers --what-if, --plan, --subtimerange and the flags for metrics."
        )
    if options.subtimerange and not has_events(run):
        raise RecipeError(
            f"--subtimerange needs the reports, as {bundle} holds an analysis by 0.1 or 0.2, "
            "which has no table `events`. Give the reports as --input."
        )


def from_bundle(bundle: str, options: Options) -> RunData:
    """Open a bundle to answer these flags. Raises RecipeError if a flag needs the reports."""
    run = open_run(bundle)
    _require_no_reports(bundle, run, options)
    warnings = [each for each in run.record.warnings if each.code not in _ABOUT_WRITING]
    refuse_omissions(warnings, options)
    if options.peak_tflops not in (None, run.record.inputs.peak_tflops) and len(run.operators):
        message = (
            "--peak-tflops was applied to the metrics only. The findings and the table `operators` "
            "keep the bundle's peak; to change those, give the reports as --input."
        )
        warnings = list(dict.fromkeys([*warnings, Notice("needs-reports", message)]))
    return amended(run, version=VERSION, warnings=warnings)
