"""A corpus of event pairs, generated from Allen's relations."""
