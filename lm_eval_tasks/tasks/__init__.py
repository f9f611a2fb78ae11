"""The YAML tasks, and the code that lm-eval runs for them."""
