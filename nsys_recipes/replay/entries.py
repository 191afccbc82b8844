"""Make the summary's entry for a scenario or a plan: its step, range, memory and settings."""

from dataclasses import replace

import pandas as pd

from ..bundle.summary import WhatIf
from ..common import scenarios
from ..common.scenarios import Scenario
from ..common.text import plural
from .meanings import meaning_of, setup_in_words
from .planning.fitting import Fitting, MemoryFit, fit_of
from .planning.from_scenarios import scenario_of, setup_for
from .planning.model import Model
from .planning.settings import setting_of
from .planning.setups import Setup, by_stage
from .predictor import Predictor
from .ranges import Gain, error_of


def _with_step(predictor: Predictor, scenario: Scenario, gain: Gain, known_ns: float = 0) -> WhatIf:
    """Make an entry with its step and range. `known_ns` is a part of the gain that has no error."""
    step_ns = predictor.step_ns - gain.ns
    uncertain = gain._replace(ns=round(gain.ns - known_ns))
    low_ns, high_ns = uncertain.range_ns(error_of(scenario), step_ns + uncertain.ns)
    return WhatIf(
        scenario.text,
        step_ns,
        gain.ns,
        reason=None,
        step_low_ns=step_ns + uncertain.ns - high_ns,
        step_high_ns=step_ns + uncertain.ns - low_ns,
    )


def _with_memory(entry: WhatIf, fit: MemoryFit) -> WhatIf:
    return replace(entry, peak_device_bytes=fit.peak_bytes, memory_bytes=fit.parts, fits=fit.fits)


def _memory_as_recorded(predictor: Predictor, scenario: Scenario) -> MemoryFit:
    """Give the memory of a scenario that leaves the passes where they are.

    With even experts, each rank of a stage needs the mean. With even data the capture tells
    nothing, as each rank's peak is that of its longest batch.
    """
    job, ranks = predictor.job, predictor.graph.ranks
    peaks = job.peak_bytes
    is_known = len(peaks) == len(ranks.number) and job.has_all_stages(ranks.stage)
    if not is_known or scenarios.BALANCE_DATA in scenario.fixes:
        return MemoryFit()
    if scenarios.BALANCE_EXPERTS in scenario.fixes:
        peaks = peaks.groupby(pd.Series(ranks.stage, ranks.number)).mean()
    return fit_of(peaks.max(), job.peak_bytes.max(), job.capacity_bytes)


def replayed_entry(predictor: Predictor, scenario: Scenario, gain: Gain) -> WhatIf:
    """Make the entry of a scenario that only changes durations."""
    entry = replace(_with_step(predictor, scenario, gain), meaning=meaning_of(scenario))
    return _with_memory(entry, _memory_as_recorded(predictor, scenario))


def _caveats(model: Model, setup: Setup, share_of_the_step: float) -> list[str]:
    caveats = []
    if (gpus := model.gpus(setup)) != model.gpus(model.recorded):
        gpu_time = share_of_the_step * gpus / model.gpus(model.recorded)
        caveats.append(f"On {plural(gpus, 'GPU')}, a step takes {gpu_time:.2f} times the GPU time.")
    if (growth := model.batch_growth(setup)) != 1:
        caveats.append(f"The global batch becomes {growth:.3g} times as large.")
    if not model.runtime.offers(setup.schedule.name):
        caveats.append(f"Only torch.distributed.pipelining has {setup.schedule.title}.")
    elif setup.schedule.splits_backward and not model.recorded.schedule.splits_backward:
        caveats.append("It rules out torch.compile.")
    return caveats


def modelled_entry(
    predictor: Predictor, fitting: Fitting, scenario: Scenario, setup: Setup
) -> WhatIf:
    """Make the entry of a scenario that asks for another set-up."""
    model, schedule = fitting.model, setup.schedule
    prediction = model.predict(setup)
    gain = predictor.modelled_gain(prediction.step_ns)
    # More samples, or fewer GPUs, take longer in proportion. Only the rest of the gain is in doubt.
    share_of_a_gpu = model.batch_growth(setup) * model.gpus(model.recorded) / model.gpus(setup)
    known_ns = predictor.step_ns * (1 - share_of_a_gpu)
    before_ns = predictor.step_ns / model.recorded.schedule.micro_batches
    after_ns = (predictor.step_ns - gain.ns) / schedule.micro_batches
    entry = replace(
        _with_step(predictor, scenario, gain, known_ns),
        micro_batches=schedule.micro_batches,
        micro_batch_ns=round(after_ns),
        micro_batch_gain_ns=round(before_ns) - round(after_ns),
        layers=setup.layers and tuple(by_stage(schedule, setup.layers).tolist()),
        meaning=meaning_of(scenario, setup_in_words(model, setup)),
        caveat=" ".join(
            [*_caveats(model, setup, 1 - gain.ns / predictor.step_ns), *prediction.suppositions]
        )
        or None,
        setting=setting_of(model, setup),
    )
    return _with_memory(entry, fitting.of(setup))


def planned_entry(predictor: Predictor, fitting: Fitting, setup: Setup) -> WhatIf:
    """Make a plan's entry, as --what-if would for its scenario."""
    scenario = scenarios.scenario(scenario_of(fitting.model, setup))
    return modelled_entry(predictor, fitting, scenario, setup)


def advised_passes(predictor: Predictor, scenario: str) -> pd.DataFrame:
    """Make the table `advised_passes` for a scenario that only changes the set-up."""
    model = predictor.model
    return model.chart(setup_for(model, scenarios.scenario(scenario)), predictor.scale)
