"""Finished runs, from lm-eval or from saved answers."""
