"""Predict the step and the memory of a job in another set-up, and search for the best one.

What was recorded:
    job.py, runtimes.py   what is known of the job beside its graph, and whose code runs it
    passes.py, layers.py  its passes in that graph, and the layers that they run

What a set-up (setups.py) costs:
    costs.py, tensor_parallel.py   its passes
    hosts.py                       its launches
    links.py, update.py            its transfers, and what a step does once
    supposed.py                    the figures that no capture shows
    measurements.py                all of those together

What it gives:
    model.py                its step
    memory.py, fitting.py   its memory
    settings.py             its settings in each framework

Which set-up:
    from_scenarios.py       the one that a scenario asks for
    splits.py, planner.py   the best split of the layers, and the best set-up
"""
