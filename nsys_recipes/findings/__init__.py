"""From the analyses to the summary: findings with gains and remedies, metrics, comparisons."""
