"""Evaluation: metrics, paired tests and the baselines that need no encoder."""
