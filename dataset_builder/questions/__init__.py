"""From dated lines to a screened question file."""
