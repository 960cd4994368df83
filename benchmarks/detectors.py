"""Trained runs on a CPU: real frames against YOLO26-OBB, and one photograph from the shell.

YOLO has random weights and the head that needs no NMS, so its time does not depend on the picture.
Ours does, by the number of candidates, and so takes trained runs.
"""

import argparse
import functools
import importlib.util
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks import timing
from benchmarks.timing import Job, Row

ROWS = ("frames", "photograph")
SIDE, PEERS, ROUNDS = 1024, ("yolo26n", "yolo26s"), 3
_OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "ORT_DISABLE_TELEMETRY": "1"}
_EXPORT = "from ultralytics import YOLO; YOLO('{}-obb.yaml').export(format='onnx', {})"

Count = Callable[[np.ndarray], int]  # the confident boxes in a frame


def _onnxruntime(model: str | bytes) -> Callable[[np.ndarray], list[np.ndarray]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.process_cpu_count()  # it would count those it may not use
    options.add_session_config_entry("session.force_spinning_stop", "1")  # in the others' turns
    session = onnxruntime.InferenceSession(model, options)
    return lambda batch: session.run(None, {session.get_inputs()[0].name: batch})


def _yolo(model: Path) -> Count:
    run = _onnxruntime(str(model))

    def count(frame: np.ndarray) -> int:
        planes = np.multiply(frame.transpose(2, 0, 1), 1 / 255, dtype=np.float32, order="C")
        return (run(planes[None])[0][0, :, 4] > 0.25).sum()

    return count


def _ours(run: Path) -> Iterator[tuple[str, Count]]:
    from bghr_jax import export, load

    stored = load(run)
    runtimes = ["jax"] + ["openvino"] * bool(importlib.util.find_spec("openvino"))
    mirror, least = stored.config.detect.mirror, stored.config.detect.confident
    for runtime, flips in itertools.product(runtimes, dict.fromkeys([mirror, False])):
        detector = stored.with_settings({"detect.mirror": flips})
        detector = export.with_openvino(detector) if runtime == "openvino" else detector
        name = f"{run.name} in {runtime}" + ", no mirror" * (flips != mirror)
        yield name, lambda frame, detector=detector: len(detector.predict(frame).scores)
    exported = _onnxruntime(export.to_onnx(stored, (SIDE, SIDE)))
    yield f"{run.name}, exported", lambda frame: (exported(frame[None])[1] >= least).sum()


def in_turns(runs: np.ndarray, scratch: str, frames: np.ndarray) -> Job:
    """All take each frame in turn, since a shared machine's speed drifts. Gives a table's lines."""
    from bghr_jax.commands import process

    process.prepare()
    peers = {model.stem: _yolo(model) for model in sorted(Path(scratch).glob("*.onnx"))}
    counters = peers | dict(pair for run in runs for pair in _ours(Path(run)))
    for count in counters.values():
        count(frames[0])

    def timed(count: Count, frame: np.ndarray) -> tuple[float, float]:
        start = timing.now()
        return count(frame), 1e3 * (timing.now() - start)

    def lines(rounds: list) -> np.ndarray:
        table = dict(zip(counters, np.median(rounds, 0).mean(0), strict=True))
        return np.array([
            f"  {name:<40}{boxes:5.0f} boxes{ms:7.0f} ms"
            + "".join(f"{table[peer][1] / ms:7.2f}x {peer}" for peer in peers)
            for name, (boxes, ms) in table.items()
        ])  # fmt: skip

    return Job(
        lambda: [[[timed(c, f) for c in counters.values()] for f in frames] for _ in range(ROUNDS)],
        lines,
    )


def from_the_shell(run: str, image: str, scratch: str) -> Job:
    command = [sys.executable, "-m", "bghr_jax", "predict", image, "--workdir", run, "--out"]
    return Job(lambda: subprocess.check_call([*command, tempfile.mkdtemp(dir=scratch)]))


def frames_of(scenes: Path) -> np.ndarray:
    """A corner of each scene. A small one is mirrored to fill it."""
    from PIL import Image

    images = (np.asarray(Image.open(p).convert("RGB")) for p in sorted(scenes.glob("images/*")))
    room = (0, SIDE), (0, SIDE), (0, 0)
    return np.stack([np.pad(image, room, "symmetric")[:SIDE, :SIDE] for image in images][:6])


def rows(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    from PIL import Image

    frames, runs = frames_of(args.scenes), [str(run.resolve()) for run in args.runs]
    environment = timing.ON_CPU | _OFFLINE | {"YOLO_CONFIG_DIR": str(scratch)}

    def frames_row() -> None:
        python = timing.python_with("ultralytics", args.peer_python)
        for name in PEERS if python else ():
            code = _EXPORT.format(name, f"imgsz={SIDE}, nms=False")
            command = [Path(python).absolute(), "-c", code]
            subprocess.check_output(command, cwd=scratch, env=os.environ | environment)
        inputs = {"runs": runs, "scratch": str(scratch), "frames": frames}
        result = timing.measure(in_turns, inputs, repeats=0, environment=environment)
        print(f"\nPixels to boxes, a frame of {SIDE} px, mean of {len(frames)}")
        print(*result.answer, sep="\n", flush=True)

    def photograph_row(run: str) -> None:
        Image.fromarray(frames[0, :600, :800]).save(image := scratch / "photograph.jpg")
        inputs = {"run": run, "image": str(image), "scratch": str(scratch)}
        result = timing.measure(from_the_shell, inputs, budget=10, environment=environment)
        timing.report(f"{run}: `predict` on a JPEG of 800 x 600 px", result, None, "", None)

    if "frames" in args.rows:
        yield frames_row
    if "photograph" in args.rows:
        yield from (functools.partial(photograph_row, run) for run in runs)
