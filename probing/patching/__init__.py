"""Activation patching: corrupt a prompt, restore one activation, and see what comes back."""
