"""What `refine` proposes for a whole set, in one file that opens at once however large it is."""

import dataclasses
import functools
import io
import json
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from bghr_jax.data.images import PixelScaling
from bghr_jax.errors import InputError

PROPOSALS = ".bghr-proposals"
_COLUMNS = ("starts", "labels", "hboxes", "boxes", "confidence", "roundness")


class Image(NamedTuple):
    name: str
    file: str  # its copy, relative to the output folder
    width: int
    height: int
    origin: str  # the input's path
    digest: str


class Search(NamedTuple):
    """What it takes to search for one label's box again."""

    code: str  # a digest of the code that made the models; no other can read them
    models: dict[int, list[np.ndarray]]  # by class
    hints: Float[np.ndarray, "n 6"] | None


@dataclasses.dataclass(frozen=True)
class Proposals:
    """Every label of the set, image after image, with the box that was found for it."""

    classes: tuple[str, ...]
    images: list[Image]
    scaling: PixelScaling
    starts: Int[np.ndarray, " images+1"]
    labels: Int[np.ndarray, " n"]
    hboxes: Float[np.ndarray, "n 4"]
    boxes: Float[np.ndarray, "n 5"]
    confidence: Float[np.ndarray, " n"]  # 0 if passed through; 1 if the input had it rotated
    roundness: Float[np.ndarray, " classes"]
    search: Search

    @functools.cached_property
    def owners(self) -> Int[np.ndarray, " n"]:
        """Each label's image."""
        return np.arange(len(self.images)).repeat(np.diff(self.starts))

    @functools.cached_property
    def doubtful(self) -> Bool[np.ndarray, " n"]:
        """The boxes that are `refine`'s own, and so open to review."""
        return (self.confidence > 0) & (self.confidence < 1)

    def rows(self, image: int) -> slice:
        return slice(self.starts[image], self.starts[image + 1])

    def to_bytes(self) -> bytes:
        code, models, hints = self.search
        about = [self.classes, self.images, dataclasses.astuple(self.scaling), code]
        about.append([(int(label), len(model)) for label, model in sorted(models.items())])
        arrays = {name: a for name, a in vars(self).items() if name in _COLUMNS}
        arrays |= {f"model {c} {i}": a for c in sorted(models) for i, a in enumerate(models[c])}
        arrays |= {} if hints is None else {"hints": hints}
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, about=np.bytes_(json.dumps(about)), **arrays)
        return file.getvalue()

    @classmethod
    def read(cls, folder: Path) -> Self:
        check_present(folder)
        try:
            with np.load(folder / PROPOSALS) as file:
                classes, images, scaling, code, sizes = json.loads(file["about"].item())
                models = {c: [file[f"model {c} {i}"] for i in range(size)] for c, size in sizes}
                return cls(
                    tuple(classes),
                    [Image(*image) for image in images],
                    PixelScaling(*map(tuple, scaling)),
                    search=Search(code, models, file.get("hints")),
                    **{name: file[name] for name in _COLUMNS},
                )
        except Exception as error:  # a damaged archive raises errors of many types
            raise InputError(
                f"{folder / PROPOSALS}: cannot be read ({error}); "
                "delete it and repeat `bghr refine`, which keeps the decisions"
            ) from None


def check_present(folder: Path) -> None:
    if not (folder / PROPOSALS).is_file():
        raise InputError(
            f"{folder}: has nothing to review; give the --out of a finished `bghr refine`"
        )
