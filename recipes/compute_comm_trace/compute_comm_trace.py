from nsys_recipes_host import EngineRecipe


class ComputeCommTrace(EngineRecipe):
    """`nsys recipe compute_comm_trace`."""
