"""Single kernels for the eye: in the page's timeline, and in a trace for Perfetto.

This is a pass of its own, after the verdicts, as only those tell which ranks and steps matter.
`choice` runs on the coordinator, and the rest on the workers.
"""
