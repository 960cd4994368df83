"""Presets. Each file has a function `get_config`, and its name works as `--config NAME`."""
