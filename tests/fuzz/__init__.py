"""Fuzzers that run for a given time. docs/model-files.md has the commands."""
