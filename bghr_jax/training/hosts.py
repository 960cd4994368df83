"""One run on several hosts. The first leads: it alone reads and writes the run's folder.

Every host must make the same calls to `gather` and `from_leader`, in the same order.
"""

import os
import re
import socket
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from bghr_jax.data.records import Detections
from bghr_jax.errors import InputError
from bghr_jax.inference.detector import Detector, Image

_SLURM_PORTS = range(61440, 65536)


def join(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Joins the job at `HOST:PORT`, or with no coordinator the one that Slurm describes."""
    jax.config.update("jax_enable_preemption_service", False)  # it would take over SIGTERM
    # Left to find the cluster for itself, JAX may ask a cloud's metadata server.
    detection = "deactivate" if coordinator else "slurm"
    if coordinator is None:
        coordinator, index = _slurm_coordinator(), int(os.environ["SLURM_PROCID"])
    address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator  # JAX's default is all
    if index == 0:
        _check_can_listen(address)
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method=detection,
        coordinator_bind_address=address,
    )
    gather(None)  # connects the hosts now, as the first exchange waits only briefly for them


def _slurm_coordinator() -> str:
    """The step's first node, as in `node[07-09,12],other`, and a port of the job's own."""
    nodes = re.sub(r"\[(\d+)[^]]*]", r"\1", os.environ["SLURM_STEP_NODELIST"])
    port = _SLURM_PORTS[int(os.environ["SLURM_JOB_ID"]) % len(_SLURM_PORTS)]
    return f"{nodes.split(',')[0]}:{port}"


def _check_can_listen(address: str) -> None:
    """JAX would crash."""
    host, _, port = address.rpartition(":")
    try:
        family, *_, place = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        socket.create_server(place, family=family).close()
    except OSError as error:
        raise InputError(
            f"process 0 cannot listen at {address}: {error.strerror}. The coordinator must be "
            "one of its own addresses, with a free port."
        ) from error


def leads() -> bool:
    return jax.process_index() == 0


def gather[Tree](tree: Tree) -> list[Tree]:
    """Each host's value, on every host: lists and dicts of arrays, numbers, text and None."""
    if jax.process_count() == 1:
        return [tree]
    own = np.frombuffer(serialization.msgpack_serialize([tree]), np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(own)))
    padded = np.pad(own, (0, _rounded_up(lengths.max()) - len(own)))
    rows = zip(multihost_utils.process_allgather(padded), lengths, strict=True)
    return [serialization.msgpack_restore(row[:length].tobytes())[0] for row, length in rows]


def from_leader[Tree](compute: Callable[[], Tree]) -> Tree:
    """Computes a value on the first host, and gives it to all."""
    if jax.process_count() == 1:
        return compute()
    own = np.frombuffer(serialization.msgpack_serialize([compute() if leads() else 0]), np.uint8)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(own))))
    padded = np.pad(own, (0, _rounded_up(length) - len(own)))
    content = multihost_utils.broadcast_one_to_all(padded.view(np.uint32))
    return serialization.msgpack_restore(content.tobytes()[:length])[0]


class SharedDetector(Detector):
    """Each host looks at its share of the images, and all get every answer."""

    def predict_many(self, images: Sequence[Image], *args: Any, **kwargs: Any) -> list[Detections]:
        count = jax.process_count()
        own = super().predict_many(images[jax.process_index() :: count], *args, **kwargs)
        shares = gather([list(found) for found in own])
        return [Detections(*shares[i % count][i // count]) for i in range(len(images))]


def _rounded_up(length: int) -> int:
    """To a power of two, as each size costs one compilation."""
    return max(1 << int(length).bit_length(), 1024)
