"""Section 5.3 of the paper: remove each layer's MLP in turn, and ask again."""
