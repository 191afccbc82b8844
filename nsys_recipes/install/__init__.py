"""What stands between the engine and the programs that run it: the recipes and their installer.

All but `recipes` uses only the standard library, as `install.py` must run on a bare Python.
"""
