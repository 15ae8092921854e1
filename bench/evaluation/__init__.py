"""Per-clip scores to metrics, intervals and ensembles. Never imports torch."""
