"""What passes between `refine` and `review` in an output folder: proposals, and decisions."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bghr_jax import geometry
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.output.decisions import Decisions, Entry
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.output.progress import recipe
from bghr_jax.data.output.proposals import Image, Proposals, Search
from bghr_jax.data.records import Dataset, Sample
from bghr_jax.refining import Hints, Models, Refined


class Handover:
    """`samples` are those given, with the folder's decisions in them as exact labels."""

    def __init__(
        self,
        dataset: Dataset,
        samples: Sequence[Sample],
        destination: Destination,
        copies: Mapping[Path, str],
    ) -> None:
        self._classes, self._images = (
            dataset.classes,
            _describe(dataset, samples, destination, copies),
        )
        self._starts = np.cumsum([0, *(len(sample.objects) for sample in samples)])
        self._hboxes = np.concatenate([sample.objects.hboxes for sample in samples], dtype=float)
        decisions = Decisions(destination.folder, self._images, self._starts, self._hboxes)
        # What the input itself now says of a label is newer than a decision on its horizontal form.
        closed = np.concatenate([s.objects.exact | s.objects.ignore for s in samples])
        self._settled = {i: e for i, e in decisions.entries.items() if e.settled and not closed[i]}
        self.kept, self.strays = len(self._settled), decisions.strays
        self._by_image: list[dict[int, Entry]] = [{} for _ in samples]
        for index, entry in self._settled.items():
            image = np.searchsorted(self._starts, index, "right") - 1
            self._by_image[image][index - self._starts[image]] = entry
        self.samples = list(map(_with_exact, samples, self._by_image))

    def decided(self, image: int, result: Refined) -> Refined:
        """The result, with each decision in it to the last digit."""
        boxes, confidence = (np.array(column, float) for column in result)
        for row, entry in self._by_image[image].items():
            boxes[row], confidence[row] = entry.settled, 1
        return Refined(boxes, confidence)

    def proposals(
        self, results: Sequence[Refined], scaling: PixelScaling, models: Models, hints: Hints | None
    ) -> Proposals:
        """A decided label keeps the proposal that it was decided on, for undoing to."""
        boxes, confidence = map(np.concatenate, zip(*results, strict=True))
        for index, entry in self._settled.items():
            boxes[index], confidence[index] = entry.proposal, entry.confidence
        labels = np.concatenate([sample.objects.labels for sample in self.samples])
        roundness = np.ones(len(self._classes))
        roundness[list(models)] = [model.roundness for model in models.values()]
        arrays = {label: list(map(np.asarray, model)) for label, model in models.items()}
        search = Search(recipe(), arrays, None if hints is None else np.concatenate(hints))
        columns = self._starts, labels, self._hboxes, boxes, confidence, roundness
        return Proposals(self._classes, self._images, scaling, *columns, search)


def _describe(
    dataset: Dataset,
    samples: Sequence[Sample],
    destination: Destination,
    copies: Mapping[Path, str],
) -> list[Image]:
    splits = reversed(dataset.splits.items()) if len(dataset.splits) > 1 else ()
    folders = {sample.image: f"{name}/" for name, split in splits for sample in split}
    return [
        Image(
            folders.get(sample.image, "") + sample.name,
            copies[sample.image],
            *map(int, sample.size),
            *destination.origins[sample.image],
        )
        for sample in samples
    ]


def _with_exact(sample: Sample, entries: Mapping[int, Entry]) -> Sample:
    if not entries:
        return sample
    objects, rows = sample.objects[np.arange(len(sample.objects))], list(entries)  # a copy
    objects.quads[rows] = geometry.box_to_quad(np.array([one.settled for one in entries.values()]))
    objects.confidence[rows], objects.unturned[rows], objects.polygons[rows] = np.nan, False, None
    return dataclasses.replace(sample, objects=objects)
