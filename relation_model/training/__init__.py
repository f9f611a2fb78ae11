"""Training: settings, the optimisation loop, checkpoints, folds and mixed corpora."""
