"""Presets. Each file has a function `get_config`, and its name works as `--config NAME`.

A file with `ROWS` is a table of experiments, and one of its rows is `--config NAME:ROW`.
"""
