"""Trains the demonstration model; see docs/demo.md."""
