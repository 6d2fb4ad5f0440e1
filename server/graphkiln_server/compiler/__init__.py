"""From a graph of ops to a plan: validation, partitioning, lowering and the passes."""
