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
SIDE, PEERS = 1024, ("yolo26n", "yolo26s")
_OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "ORT_DISABLE_TELEMETRY": "1"}
_EXPORT = "from ultralytics import YOLO; YOLO('{}-obb.yaml').export(format='onnx', {})"


def _frame_by_frame(detect: Callable[[np.ndarray], int], frames: np.ndarray) -> Job:
    return Job(lambda: [detect(frame) for frame in frames])


def ours(run: str, mirror: bool, runtime: str, frames: np.ndarray) -> Job:
    from bghr_jax import export, load
    from bghr_jax.commands import process

    process.prepare()
    detector = load(run).with_settings({"detect.mirror": mirror})
    detector = export.with_openvino(detector) if runtime == "openvino" else detector
    return _frame_by_frame(lambda frame: len(detector.predict(frame).scores), frames)


def _onnxruntime(model: str) -> Callable[[np.ndarray], list[np.ndarray]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.process_cpu_count()  # it would count those it may not use
    session = onnxruntime.InferenceSession(model, options)
    return lambda batch: session.run(None, {session.get_inputs()[0].name: batch})


def exported(model: str, least: float, frames: np.ndarray) -> Job:
    run = _onnxruntime(model)
    return _frame_by_frame(lambda frame: (run(frame[None])[1] >= least).sum(), frames)


def yolo(model: str, frames: np.ndarray) -> Job:
    run = _onnxruntime(model)

    def detect(frame: np.ndarray) -> int:
        planes = np.multiply(frame.transpose(2, 0, 1), 1 / 255, dtype=np.float32, order="C")
        return (run(planes[None])[0][0, :, 4] > 0.25).sum()

    return _frame_by_frame(detect, frames)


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

    from bghr_jax import runs

    frames, python = frames_of(args.scenes), timing.python_with("ultralytics", args.peer_python)
    environment = timing.ON_CPU | _OFFLINE | {"YOLO_CONFIG_DIR": str(scratch)}
    call = functools.partial(subprocess.check_output, env=os.environ | environment)

    def per_frame(contender: Callable, python: str = sys.executable, **inputs: object) -> float:
        tuned = environment | timing.TUNED_ALLOCATOR
        result = timing.measure(
            contender, inputs | {"frames": frames}, python=python, environment=tuned
        )
        print(f"{result.answer.mean():6.0f} boxes", end="")
        return 1e3 * result.median / len(frames)

    @functools.cache
    def peers() -> dict[str, float]:
        times = {}
        for name in PEERS if python else ():
            code = _EXPORT.format(name, f"imgsz={SIDE}, nms=False")
            call([Path(python).absolute(), "-c", code], cwd=scratch)
            print(f"\n{name}-obb in ONNX Runtime, a frame of {SIDE} px:", end="")
            times[name] = per_frame(yolo, python, model=str(scratch / f"{name}-obb.onnx"))
            print(f"{times[name]:8.0f} ms", flush=True)
        return times

    def line(name: str, contender: Callable, **inputs: object) -> None:
        print(f"  {name:<32}", end="")
        mine = per_frame(contender, **inputs)
        ratios = "".join(f"{ms / mine:7.2f}x {peer}" for peer, ms in peers().items())
        print(f"{mine:8.0f} ms{ratios}", flush=True)

    def frames_row(run: Path) -> None:
        detect, model = runs.read_run(run).config.detect, str(scratch / "ours.onnx")
        peers()
        print(f"\n{run}: pixels to boxes, a frame of {SIDE} px, mean of {len(frames)}")
        runtimes = ["jax"] + ["openvino"] * bool(importlib.util.find_spec("openvino"))
        for runtime, mirror in itertools.product(runtimes, dict.fromkeys([detect.mirror, False])):
            name = f"predict in {runtime}" + ", no mirror" * (mirror != detect.mirror)
            line(name, ours, run=str(run), mirror=mirror, runtime=runtime)
        export = ["export", f"--workdir={run}", f"--out={model}", "--size", str(SIDE), str(SIDE)]
        call([sys.executable, "-m", "bghr_jax", *export])
        line("its export in ONNX Runtime", exported, model=model, least=detect.confident)

    def photograph_row(run: Path) -> None:
        Image.fromarray(frames[0, :600, :800]).save(image := scratch / "photograph.jpg")
        inputs = {"run": str(run), "image": str(image), "scratch": str(scratch)}
        result = timing.measure(from_the_shell, inputs, budget=10, environment=timing.ON_CPU)
        timing.report(f"{run}: `predict` on a JPEG of 800 x 600 px", result, None, "", None)

    for name, row in zip(ROWS, (frames_row, photograph_row), strict=True):
        yield from (functools.partial(row, run.resolve()) for run in args.runs if name in args.rows)
