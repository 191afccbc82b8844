"""The installer, which adds the recipes to an Nsight Systems installation.

It uses only the standard library, as `install.py` must run on a bare Python.
"""
