"""The network: text to tokens, tokens to two Gaussians, Gaussians to five labels."""
