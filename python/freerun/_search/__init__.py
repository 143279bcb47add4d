"""Searching for a minimum. Nothing here knows of models."""
