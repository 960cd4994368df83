"""Upgrades horizontal labels to rotated boxes, reading only the labels and the pixels.

A first pass over a bounded sample learns each class; a second streams through every label.
"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from bghr_jax import geometry
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.records import Sample
from bghr_jax.errors import InputError
from bghr_jax.ops import xla
from bghr_jax.refining import batching, class_priors
from bghr_jax.refining.confidence import Fit
from bghr_jax.refining.crops import Patch, cut_patch, to_image
from bghr_jax.refining.fitness import ClassModel
from bghr_jax.refining.search import distinct_fits, refine_patch
from bghr_jax.refining.verdicts import Steering

Hints = Sequence[Float[np.ndarray, "n 6"]]
Models = Mapping[int, ClassModel]
Search = Callable[[Patch, ClassModel], Fit]

_TASK = 512  # labels, roughly, to a thread's task
_SAMPLE, _CLASS_SAMPLE, _IMAGE_SAMPLE = 3000, 400, 16  # labels that the first pass looks at
_THREADS = min((os.cpu_count() or 1) + 1, 8)  # the extra one reads while the others search


class Refined(NamedTuple):
    """One rotated box for each of an image's labels, in their order."""

    boxes: Float[np.ndarray, "n 5"]
    confidence: Float[np.ndarray, " n"]  # the IoU to expect; 0 for a label that was passed through


@dataclasses.dataclass(frozen=True)
class _Job:
    image: Path | str | np.ndarray
    hboxes: Float[np.ndarray, "n 4"]
    labels: Int[np.ndarray, " n"]
    rows: Int[np.ndarray, " m"]  # the labels to work on
    hints: Float[np.ndarray, "n 6"] | None = None


def refine_samples(
    samples: Sequence[Sample],
    scaling: PixelScaling,
    hints: Hints | None = None,
    on_progress: Callable[[int], object] | None = None,
    *,
    models: Models | None = None,
    search: Search = refine_patch,
) -> list[Refined]:
    """A rotated box for every label. Those with no area in the image, or ignored, pass through.

    `hints` holds, for each label, a detector's box and its weight from 0 (none) to 1.
    `on_progress` is given the number of images finished since its last call. `search` finds one
    label's box. `models` are those of `learn_classes`, which is called if there are none.
    """
    results: list[Refined] = []
    with contextlib.closing(_refine(_jobs(samples, hints), scaling, search, (), models)) as tasks:
        for done in tasks:
            results += done.values()
            if on_progress:
                on_progress(len(done))
    return results


def stream_samples(
    samples: Sequence[Sample],
    scaling: PixelScaling,
    hints: Hints | None,
    done: Container[int],
    models: Models | None = None,
) -> Generator[dict[int, Refined]]:
    """What `refine_samples` gives, a few at a time by index, without those that are `done`."""
    return _refine(_jobs(samples, hints), scaling, refine_patch, done, models)


def learn_classes(
    samples: Sequence[Sample],
    scaling: PixelScaling,
    hints: Hints | None = None,
    steering: Steering = Steering(),  # noqa: B008
) -> dict[int, ClassModel]:
    """The first pass: what a bounded sample shows about each class that has labels to refine."""
    xla.take_gpu_memory_as_needed()
    with ThreadPoolExecutor(1) as pool:
        sample = _sample_classes(_jobs(samples, hints), scaling)
        return pool.submit(class_priors.fit_models, sample, steering).result()


def alternatives(
    sample: Sample, row: int, scaling: PixelScaling, model: ClassModel | None = None, count: int = 5
) -> Refined:
    """Up to `count` good boxes for one label that are unlike each other, best first."""
    [job] = _jobs([sample], None)
    job = dataclasses.replace(job, rows=job.rows[job.rows == row])
    problems = ((patch, model or ClassModel()) for patch in _patches([job], scaling))
    for boxes, confidence in batching.stream(distinct_fits, problems):
        firsts = np.sort(np.unique(boxes, axis=0, return_index=True)[1])[:count]
        placed = to_image(boxes[firsts], job.hboxes[[row]])
        return Refined(geometry.canonical(placed), confidence[firsts])
    return Refined(np.zeros((0, 5)), np.zeros(0))


def has_work(samples: Sequence[Sample]) -> bool:
    """Whether any label would be refined, and not passed through."""
    return any(len(job.rows) for job in _jobs(samples, None))


def refine_boxes(
    image: Path | str | np.ndarray, hboxes: ArrayLike, labels: ArrayLike | None = None
) -> Refined:
    """Rotated boxes for one image's (xmin, ymin, xmax, ymax) boxes; `labels` are their classes."""
    hboxes = np.asarray(hboxes, float) if np.size(hboxes) else np.zeros((0, 4))
    if hboxes.shape[1:] != (4,) or not np.isfinite(hboxes).all():
        raise InputError(f"hboxes must be finite numbers as [n, 4]; got {list(hboxes.shape)}")
    if (hboxes[:, 2:] < hboxes[:, :2]).any():
        raise InputError(
            "hboxes are (xmin, ymin, xmax, ymax), but one has a maximum under its minimum"
        )
    labels = np.zeros(len(hboxes)) if labels is None else np.asarray(labels)
    if labels.shape != hboxes.shape[:1]:
        raise InputError(f"{len(hboxes)} hboxes need as many labels; got {list(labels.shape)}")
    with open_image(image, PixelScaling()) as raster:
        size = raster.size
    classes = np.unique(labels, return_inverse=True)[1]
    job = _Job(image, hboxes, classes, np.flatnonzero(_visible(hboxes, size)))
    [done] = _refine([job], PixelScaling(), refine_patch)
    return done[0]


def angle_free_classes(samples: Sequence[Sample], scaling: PixelScaling) -> set[int]:
    """The classes whose objects are round, and so have no meaningful angle."""
    sample = _sample_classes(_jobs(samples, None), scaling)
    return {c for c, patches in sample.items() if class_priors.is_angle_free(patches)}


def _jobs(samples: Sequence[Sample], hints: Hints | None) -> list[_Job]:
    jobs = []
    for index, sample in enumerate(samples):
        hint = None if hints is None else np.asarray(hints[index])
        hboxes = sample.objects.hboxes.astype(float)
        rows = np.flatnonzero(_visible(hboxes, sample.size) & ~sample.objects.ignore)
        jobs.append(_Job(sample.image, hboxes, sample.objects.labels, rows, hint))
    return jobs


def _visible(hboxes: Float[np.ndarray, "n 4"], size: tuple[int, int]) -> np.ndarray:
    """Whether at least a pixel of each label, both ways, lies in the image."""
    return (np.minimum(hboxes[:, 2:], size) - np.maximum(hboxes[:, :2], 0) >= 1).all(axis=1)


def _refine(
    jobs: list[_Job],
    scaling: PixelScaling,
    search: Search,
    done: Container[int] = (),
    models: Models | None = None,
) -> Generator[dict[int, Refined]]:
    """A task that is partly done is run whole, so that each label keeps its place in its batch.

    All the work is in threads, which Ctrl-C does not reach: none is left running on the device.
    """

    def run(indices: list[int]) -> dict[int, Refined]:
        task = [jobs[index] for index in indices]
        classes = (label for job in task for label in job.labels[job.rows])
        problems = zip(_patches(task, scaling), (learnt[c] for c in classes), strict=True)
        fits = batching.stream(search, problems)
        placed = [_place(job, list(itertools.islice(fits, len(job.rows)))) for job in task]
        return {i: result for i, result in zip(indices, placed, strict=True) if i not in done}

    tasks = [task for task in _tasks(jobs) if not all(index in done for index in task)]
    if not tasks:
        return
    xla.take_gpu_memory_as_needed()
    pool = ThreadPoolExecutor(_THREADS)
    try:
        # One label is searched at once, so that compiling overlaps the first pass.
        trial = ((patch, ClassModel()) for patch in itertools.islice(_patches(jobs, scaling), 1))
        pool.submit(list, batching.stream(search, trial))
        learnt = (
            models
            or pool.submit(
                class_priors.fit_models, _sample_classes(jobs, scaling), Steering()
            ).result()
        )
        yield from pool.map(run, tasks)
    finally:
        pool.shutdown(cancel_futures=True)


def _place(job: _Job, fits: list[Fit]) -> Refined:
    boxes, confidence = geometry.hbox_to_box(job.hboxes), np.zeros(len(job.hboxes))
    if fits:
        found, confidence[job.rows] = zip(*fits, strict=True)
        boxes[job.rows] = to_image(np.array(found), job.hboxes[job.rows])
    return Refined(geometry.canonical(boxes), confidence)


def _tasks(jobs: list[_Job]) -> list[list[int]]:
    tasks: dict[int, list[int]] = {}
    for index, end in enumerate(np.cumsum([len(job.rows) for job in jobs])):
        tasks.setdefault(end // _TASK, []).append(index)
    return list(tasks.values())


def _patches(jobs: Iterable[_Job], scaling: PixelScaling) -> Iterator[Patch]:
    for job in jobs:
        if len(job.rows):
            with open_image(job.image, scaling) as raster:
                for row in job.rows:
                    hint = None if job.hints is None else job.hints[row]
                    yield cut_patch(raster.read, raster.size, job.hboxes[row], hint)


def _sample_classes(jobs: list[_Job], scaling: PixelScaling) -> dict[int, Patch]:
    """Patches of each class: a few from each of some random images, then more from the same."""
    rng = np.random.default_rng(0)
    queues: dict[int, list[tuple[int, int, int, np.ndarray]]] = {}
    for rank, index in enumerate(rng.permutation(len(jobs)).tolist()):
        rows = rng.permutation(jobs[index].rows)
        labels = jobs[index].labels[rows]
        for label in set(labels.tolist()):
            own = rows[labels == label][:_CLASS_SAMPLE]
            for at in range(0, len(own), _IMAGE_SAMPLE):
                queues.setdefault(label, []).append((at, rank, index, own[at : at + _IMAGE_SAMPLE]))

    chosen: dict[int, list[int]] = {}
    for queue in queues.values():
        wanted = min(_CLASS_SAMPLE, _SAMPLE // len(queues) + 1)
        for _, _, index, rows in sorted(queue)[:wanted]:
            chosen.setdefault(index, []).extend(rows[:wanted])
            wanted = max(wanted - len(rows), 0)
    few = [dataclasses.replace(jobs[i], rows=np.array(rows, int)) for i, rows in chosen.items()]
    with ThreadPoolExecutor(_THREADS) as pool:
        cut = pool.map(lambda job: list(_patches([job], scaling)), few)
        patches = [
            (label, patch)
            for job, own in zip(few, cut, strict=True)
            for label, patch in zip(job.labels[job.rows], own, strict=True)
        ]
    return {
        label: batching.stack([patch for c, patch in patches if c == label]) for label in queues
    }
