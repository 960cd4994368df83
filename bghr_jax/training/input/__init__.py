"""The input pipeline: tiles, their cache, sampling and batches."""
