"""Pipeline schedules as data, and the step that a schedule takes with given durations.

actions.py   each stage's passes (common/pass_orders.py) with the sends and receives between them
timing.py    the graph of such actions, and its times
"""
