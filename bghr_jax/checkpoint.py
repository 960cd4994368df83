"""Orbax checkpoints of all that training needs to go on exactly where it stopped."""

import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

from bghr_jax.errors import InputError, first_line

Arrays = dict[str, np.ndarray]

_KEPT = 2
_CHECKSUM = "checksum"  # Orbax reads a changed byte, or a lost chunk, without noticing


class Checkpoints:
    """The newest two. The first host keeps them, as host arrays that suit any number of devices."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._folder.mkdir(exist_ok=True)
        alone = ocp.options.MultiprocessingOptions(active_processes={0})
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        self._checkpointer = ocp.Checkpointer(handler, multiprocessing_options=alone)

    def save(self, step: int, arrays: Arrays) -> None:
        path = self._folder / str(step)
        try:
            self._checkpointer.save(path, arrays | {_CHECKSUM: _checksum(arrays)})
        except (OSError, ValueError) as error:  # TensorStore raises the second for a full disk
            raise InputError(
                f"{path}: cannot be written; is the disk full? Earlier checkpoints are intact, so "
                f"repeat the command to go on. ({first_line(error)})"
            ) from error
        finally:
            self._keep_only(self._steps()[:_KEPT])

    def restore(self, warn: Callable[[str], object]) -> tuple[int, Arrays] | None:
        """The newest sound checkpoint and its step. Damaged ones after it are removed."""
        steps = self._steps()
        for newer, step in enumerate(steps):
            path = self._folder / str(step)
            try:
                arrays = self._checkpointer.restore(path)
                if arrays.pop(_CHECKSUM) != _checksum(arrays):
                    raise ValueError("its checksum does not match")
            except Exception as error:  # Orbax and TensorStore raise many kinds
                warn(f"{path}: damaged, so passed over ({first_line(error)})")
            else:
                self._keep_only(steps[newer:])
                return step, arrays
        return None

    def _steps(self) -> list[int]:
        """Newest first. Orbax gives a folder its step's name only when it is complete."""
        names = (path.name for path in self._folder.iterdir())
        return sorted(map(int, filter(str.isdecimal, names)), reverse=True)

    def _keep_only(self, steps: list[int]) -> None:
        for path in set(self._folder.glob("[0-9]*")) - {self._folder / str(s) for s in steps}:
            shutil.rmtree(path, ignore_errors=True)


def _checksum(arrays: Arrays) -> np.ndarray:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].tobytes(), total)
    return np.array(total, np.uint32)
