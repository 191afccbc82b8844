"""Which pass runs when, and which schedule do a pipeline's passes follow?"""
