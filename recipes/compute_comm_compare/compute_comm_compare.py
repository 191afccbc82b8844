from nsys_recipes_host import EngineRecipe


class ComputeCommCompare(EngineRecipe):
    """`nsys recipe compute_comm_compare`."""
