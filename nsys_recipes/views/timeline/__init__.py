"""Single kernels prepared for display: in the page's timeline, and in a trace for Perfetto.

This is a pass of its own, after the findings, as only those tell which ranks and steps matter.
`choice` runs on the coordinator, and the rest on the workers.
"""
