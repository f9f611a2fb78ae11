"""The one client for OpenAI-compatible endpoints, and what it is asked."""
