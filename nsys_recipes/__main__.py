"""`python -m nsys_recipes` is the command `nsys-recipes`."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
