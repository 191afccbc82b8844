"""Which rank holds up the others, and why?"""
