"""From questions and strings to tokens, and back."""
