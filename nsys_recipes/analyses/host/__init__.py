"""Why does a GPU sit empty, and what does its host do meanwhile?"""
