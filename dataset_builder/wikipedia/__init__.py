"""From Wikipedia's year pages to dated lines of plain text."""
