from nsys_recipes_host import EngineRecipe


class NewMetricOverlap(EngineRecipe):
    """`nsys recipe new_metric_overlap`."""
