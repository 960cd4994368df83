"""Upgrades horizontal labels to rotated boxes, reading only the labels and the pixels.

A first pass over a bounded sample learns each class; a second streams through every label.
"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int, Shaped

from bghr_jax import geometry
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.records import Sample
from bghr_jax.errors import InputError
from bghr_jax.ops import xla
from bghr_jax.refining import batching, class_priors
from bghr_jax.refining.class_model import ClassModel, Steering
from bghr_jax.refining.class_priors import Seen
from bghr_jax.refining.crops import Patch, cut_patch, to_image, to_patch
from bghr_jax.refining.masks import NO_MASK, masks_of
from bghr_jax.refining.runners_up import distinct_boxes
from bghr_jax.refining.search import Fit, refine_patch

Hints = Sequence[Float[np.ndarray, "n 6"]]
Models = Mapping[int, ClassModel]
Search = Callable[[Patch, ClassModel], Fit]

_TASK = 512  # labels, roughly, to a thread's task
_SAMPLE, _CLASS_SAMPLE, _IMAGE_SAMPLE = 2000, 250, 8  # labels that the first pass looks at
_THREADS = min((os.cpu_count() or 1) + 1, 8)  # the extra one reads while the others search


class Refined(NamedTuple):
    """One rotated box for each of an image's labels, in their order."""

    boxes: Float[np.ndarray, "n 5"]
    confidence: Float[np.ndarray, " n"]  # the IoU to expect; 0 if passed through, 1 if a person's


@dataclasses.dataclass(frozen=True)
class _Job:
    image: Path | str | np.ndarray
    hboxes: Float[np.ndarray, "n 4"]
    labels: Int[np.ndarray, " n"]
    rows: Int[np.ndarray, " m"]  # the labels to work on
    hints: Float[np.ndarray, "n 6"] | None = None
    drawn: Float[np.ndarray, "n 5"] | None = None  # a person's rotated boxes; NaN for the others
    masks: Shaped[np.ndarray, " n"] | None = None

    def only(self, exact: bool) -> "_Job":
        """With the rows that a person has turned, or with the others."""
        turned = np.zeros(len(self.rows)) if self.drawn is None else self.drawn[self.rows, 2]
        return dataclasses.replace(self, rows=self.rows[(turned > 0) == exact])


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

    A person's rotated labels come back as they are, with confidence 1, and teach the search.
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
    return _learn(_jobs(samples, hints), scaling, steering)


def alternatives(
    sample: Sample,
    row: int,
    scaling: PixelScaling,
    model: ClassModel | None = None,
    count: int = 5,
    hint: Float[np.ndarray, " 6"] | None = None,
) -> Refined:
    """Up to `count` good boxes for one label that are unlike each other, best first."""
    [job] = _jobs([sample], None if hint is None else [np.tile(hint, (len(sample.objects), 1))])
    job = dataclasses.replace(job, rows=job.rows[job.rows == row])
    problems = ((patch, model or ClassModel()) for patch in _patches([job], scaling))
    for fit in batching.stream(refine_patch, problems):
        boxes, confidence = distinct_boxes(fit, count)
        return Refined(geometry.canonical(to_image(boxes, job.hboxes[[row]])), confidence)
    return Refined(np.zeros((0, 5)), np.zeros(0))


def has_work(samples: Sequence[Sample]) -> bool:
    """Whether any label would be refined or kept as a person's, and not passed through."""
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


def _jobs(samples: Sequence[Sample], hints: Hints | None) -> list[_Job]:
    jobs = []
    for index, sample in enumerate(samples):
        objects, hint = sample.objects, None if hints is None else np.asarray(hints[index])
        hboxes, drawn = objects.hboxes.astype(float), None
        usable = _visible(hboxes, sample.size) & ~objects.ignore
        if (exact := objects.exact & ~objects.ignore).any():
            drawn = np.full((len(objects), 5), np.nan)
            drawn[exact] = geometry.quad_to_box(objects.quads[exact].astype(float))
            drawn[~(drawn[:, 3] > 0)] = np.nan
            # The hull of four rough corners is not their box's, and would pass for a drawn label.
            off = abs(hboxes - geometry.quad_to_hbox(objects.quads)).max(axis=1)
            hulls = (off < 0.51) & (drawn[:, 3] > 0)
            hboxes[hulls] = geometry.box_to_hbox(drawn[hulls])
        cues = hint, drawn, masks_of(objects)
        jobs.append(_Job(sample.image, hboxes, objects.labels, np.flatnonzero(usable), *cues))
    if any(job.masks is not None and any(job.masks) for job in jobs):
        return jobs
    return [dataclasses.replace(job, masks=None) for job in jobs]  # a smaller program will do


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
        task = [unturned[index] for index in indices]
        classes = (label for job in task for label in job.labels[job.rows])
        problems = zip(_patches(task, scaling), (learnt[c] for c in classes), strict=True)
        fits = batching.stream(search, problems)
        placed = [_place(job, itertools.islice(fits, len(job.rows))) for job in task]
        return {i: result for i, result in zip(indices, placed, strict=True) if i not in done}

    unturned = [job.only(exact=False) for job in jobs]
    tasks = [task for task in _tasks(unturned) if not all(index in done for index in task)]
    if not tasks:
        return
    xla.take_gpu_memory_as_needed()
    pool = ThreadPoolExecutor(_THREADS)
    try:
        learnt = models or _learn(jobs, scaling, Steering())
        yield from pool.map(run, tasks)
    finally:
        pool.shutdown(cancel_futures=True)


def _learn(jobs: list[_Job], scaling: PixelScaling, steering: Steering) -> dict[int, ClassModel]:
    xla.take_gpu_memory_as_needed()
    with ThreadPoolExecutor(_THREADS) as pool:
        # One label is searched at once, so that compiling overlaps the reading.
        trial = ((patch, ClassModel()) for patch in itertools.islice(_patches(jobs, scaling), 1))
        pool.submit(list, batching.stream(refine_patch, trial))
        sample = _sample_classes(jobs, scaling, pool)
        return pool.submit(class_priors.fit_models, sample, steering).result()


def _place(job: _Job, fits: Iterable[Fit]) -> Refined:
    boxes, confidence = geometry.hbox_to_box(job.hboxes), np.zeros(len(job.hboxes))
    if answers := [(fit.box, fit.confidence) for fit in fits]:
        found, confidence[job.rows] = zip(*answers, strict=True)
        boxes[job.rows] = to_image(np.array(found), job.hboxes[job.rows])
    if job.drawn is not None:
        exact = ~np.isnan(job.drawn[:, 0])
        boxes[exact], confidence[exact] = job.drawn[exact], 1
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
                    others = job.hboxes[job.labels == job.labels[row]]
                    mask = None if job.masks is None else job.masks[row] or NO_MASK
                    yield cut_patch(raster.read, raster.size, job.hboxes[row], hint, others, mask)


def _sample_classes(jobs: list[_Job], scaling: PixelScaling, pool: Executor) -> dict[int, Seen]:
    """Some labels of each class, and some more that a person has turned."""

    def cut(job: _Job) -> list[tuple[int, Seen]]:
        drawn = np.full((len(job.hboxes), 5), np.nan) if job.drawn is None else job.drawn
        boxes = to_patch(drawn[job.rows], job.hboxes[job.rows])
        seen = map(Seen, _patches([job], scaling), boxes)
        return list(zip(job.labels[job.rows].tolist(), seen, strict=True))

    few = [one for exact in (False, True) for one in _choose([job.only(exact) for job in jobs])]
    sample: dict[int, list[Seen]] = {}
    for label, seen in itertools.chain.from_iterable(pool.map(cut, few)):
        sample.setdefault(label, []).append(seen)
    return {label: batching.stack(sample[label]) for label in sorted(sample)}


def _choose(jobs: list[_Job]) -> list[_Job]:
    """For each class, a few labels from each of some random images, then more from the same."""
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
    return [dataclasses.replace(jobs[i], rows=np.array(rows, int)) for i, rows in chosen.items()]
