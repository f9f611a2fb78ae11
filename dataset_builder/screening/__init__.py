"""Deciding which questions are fit for the benchmark."""
