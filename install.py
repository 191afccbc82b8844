#!/usr/bin/env python3
"""Add the recipes to an Nsight Systems installation. Needs only the standard library; see --help."""

import os
import sys

if __name__ == "__main__":
    if sys.hexversion < 0x030A0000:
        sys.exit("The recipes need Python 3.10 or newer.")
    sys.dont_write_bytecode = True  # under sudo, that would leave root's files in the checkout
    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
    from nsys_recipes.cli import main

    sys.exit(main(["install", *sys.argv[1:]]))
