#!/usr/bin/env python3
"""Add the recipes to an Nsight Systems installation. It needs only the standard library."""

import os
import sys

_PYTHON_3_10 = 0x030A0000

if __name__ == "__main__":
    if sys.hexversion < _PYTHON_3_10:
        sys.exit("The recipes need Python 3.10 or newer.")
    sys.dont_write_bytecode = True  # under sudo, that would leave root's files in the checkout
    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
    from nsys_recipes.cli import main

    sys.exit(main(["install", *sys.argv[1:]]))
