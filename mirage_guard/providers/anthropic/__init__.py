"""Anthropic, directly or through a cloud."""
