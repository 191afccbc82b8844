"""What nsys finds. The work is done by the engine, in the folder nsys_recipes_host."""

from nsys_recipes_host import EngineRecipe


class NewMetricOverlap(EngineRecipe):
    """`nsys recipe new_metric_overlap`."""
