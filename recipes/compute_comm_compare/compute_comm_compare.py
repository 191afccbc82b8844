"""What nsys finds. The work is done by the engine, in the folder nsys_recipes_host."""

from nsys_recipes_host import EngineRecipe


class ComputeCommCompare(EngineRecipe):
    """`nsys recipe compute_comm_compare`."""
