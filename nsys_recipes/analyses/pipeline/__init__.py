"""How large is a pipeline's bubble, and is one stage too slow?"""
