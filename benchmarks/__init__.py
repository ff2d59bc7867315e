"""Figures that are measured, not tested. docs/performance.md has the method."""
