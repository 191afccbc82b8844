"""From classified ranks to figures and verdicts.

`cross` compares the ranks' communication, `rank` then measures each rank's trace, and `verdicts`
draws conclusions from the tables.
"""
