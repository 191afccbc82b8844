"""How full is each GPU, and does its memory grow?"""
