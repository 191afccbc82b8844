"""Pipeline schedules as data, and the step that a schedule takes with given durations.

orders.py    which passes each stage runs, in which order
actions.py   those passes with the sends and receives between them, as each framework makes them
timing.py    the graph of such actions, and its times
"""
