"""Trains the demonstration model; see docs/internals/demo.md."""
