"""Screening by a person, in a spreadsheet."""
