"""Finding the change that brings a bug: a caller of the pipeline, around a pure search."""
