"""Files to `Bags`, and nothing else."""
