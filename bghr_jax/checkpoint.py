"""Orbax checkpoints of all that training needs to go on exactly where it stopped."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from bghr_jax.errors import InputError

_KEPT = 2


class Checkpoints:
    """The newest two. Arrays are stored as host arrays, so any number of devices can load them."""

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=_KEPT, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._folder = folder.resolve()
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def save(self, step: int, tree: Any) -> None:
        self._manager.save(step, args=ocp.args.StandardSave(jax.tree.map(np.asarray, tree)))

    def restore(self, like: Any, warn: Callable[[str], object]) -> tuple[int, Any]:
        """The newest checkpoint that can be read, or step 0 and `like` if none was written."""
        steps = sorted(self._manager.all_steps(), reverse=True)
        template = ocp.args.StandardRestore(jax.tree.map(np.asarray, like))
        for newer, step in enumerate(steps):
            try:
                tree = self._manager.restore(step, args=template)
            except Exception as error:  # Orbax and TensorStore raise many kinds
                warn(f"checkpoint {step} cannot be read: {str(error).splitlines()[0][:200]}")
                continue
            for damaged in steps[:newer]:
                shutil.rmtree(self._folder / str(damaged))
            self._manager.reload()
            return step, tree
        if steps:
            raise InputError(f"{self._folder}: no checkpoint can be read; remove it to start again")
        return 0, like
