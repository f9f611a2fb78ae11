"""Runs many edited variants of a model. Experiments sit above this, and backends below."""
