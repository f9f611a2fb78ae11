"""From the text that a model wrote to its score."""
