"""`train`: a run from its config to its last step, wherever it was stopped before."""

from pathlib import Path
from typing import Any

import jax

from bghr_jax import runs, runtime
from bghr_jax.config import PLACES, Config, check
from bghr_jax.data.fingerprint import fingerprint
from bghr_jax.data.sources import Sources, read_sources
from bghr_jax.errors import InputError
from bghr_jax.inference.detector import Detector
from bghr_jax.supervision import build_method
from bghr_jax.training import folder, held_out, hosts, setup
from bghr_jax.training.display import Display


def train(config: Config, workdir: Path, display: Display) -> tuple[Detector, Sources]:
    """Trains in `workdir`, or goes on from its last checkpoint. Every host makes this call."""
    runtime.prepare_for_training()
    check(config)
    build_method(config.method)  # a wrong name fails before the data is read
    sources = read_sources(config.data, display.warn)
    for warning in setup.unknown_classes(config, sources.classes):
        display.warn(warning)
    identity = fingerprint(sources.classes, sources.train)
    _check_hosts_agree(config, identity, sources)

    def find_run() -> list[Any]:
        begun = folder.begun_run(workdir, config, sources, identity)
        if begun and begun != runs.read_run(workdir):
            runs.write_run(workdir, begun)  # later commands look for the data where it now lies
        run = begun or setup.new_run(config, sources, identity)
        return [runs.encode_run(run), bool(begun), runs.has_finished(workdir)]

    with folder.claim(workdir):
        record, resumed, finished = hosts.from_leader(find_run)
        run = runs.decode_run(record)
        sources = held_out.without_copies(workdir, run, sources, display)
        if finished:
            display.say(f"The run in {workdir} has already finished.")
        else:
            from bghr_jax.training.loop import Trainer  # Orbax, TFDS and Grain are slow to load

            run = Trainer(workdir, run, resumed, sources, display).run_to_the_end()
        variables = hosts.from_leader(lambda: runs.read_weights(workdir))
    return Detector(run.config, run.classes, run.scaling, jax.device_put(variables)), sources


def _check_hosts_agree(config: Config, identity: str, sources: Sources) -> None:
    settings = {k: v for k, v in folder.requested(config).items() if k not in PLACES}
    facts = {"training data": identity, "validation data": [s.name for s in sources.val]}
    first, *others = hosts.gather(facts | settings)
    for number, other in enumerate(others, 1):
        if differing := [name for name in first if first[name] != other.get(name)]:
            raise InputError(f"hosts 0 and {number} differ in {', '.join(differing)}")
