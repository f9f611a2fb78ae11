"""Thin adapters that apply hooks through an interpretability library."""
