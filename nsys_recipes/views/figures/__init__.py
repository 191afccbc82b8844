"""The views that are figures. Where one cannot be drawn, a note says why instead."""

from .any_frame import frame_bars
from .comparison import against_parameters, run_bars, waterfall, waterfalls
from .grid import rank_grid
from .heatmaps import expert_loads, over_time, state_heatmap, step_heatmap
from .memory_levels import memory
from .pipeline_chart import pipeline
from .split import (
    class_bars,
    idle_bars,
    path_bars,
    pie,
    rank_bars,
    state_bars,
    step_bars,
)
from .step_sizes import step_sizes
from .timeline import timeline

# What `.figure(NAME)` offers, by the functions' names. Those are promised to users.
OF_A_RUN = (
    pie,
    rank_bars,
    state_bars,
    state_heatmap,
    over_time,
    step_bars,
    step_heatmap,
    timeline,
    rank_grid,
    class_bars,
    idle_bars,
    memory,
    path_bars,
    pipeline,
    step_sizes,
    expert_loads,
)
OF_A_COMPARISON = (waterfall, run_bars, against_parameters)

__all__ = [
    "OF_A_COMPARISON",
    "OF_A_RUN",
    "against_parameters",
    "class_bars",
    "expert_loads",
    "frame_bars",
    "idle_bars",
    "memory",
    "over_time",
    "path_bars",
    "pie",
    "pipeline",
    "rank_bars",
    "rank_grid",
    "run_bars",
    "state_bars",
    "state_heatmap",
    "step_bars",
    "step_heatmap",
    "step_sizes",
    "timeline",
    "waterfall",
    "waterfalls",
]
