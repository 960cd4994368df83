"""GeoJSON in longitude and latitude, for detections in a georeferenced image."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bghr_jax.data.orientation import stored_points
from bghr_jax.data.records import Sample
from bghr_jax.errors import InputError

_DIGITS = 9  # a tenth of a millimetre


def pixels_to_degrees(image: Path) -> Callable[[np.ndarray], Float[np.ndarray, "n 2"]]:
    """The map from an image's points [n, 2] to WGS 84, by its transform or its control points."""
    from bghr_jax.data import decoding

    with decoding.open_geotiff(image) as file:
        placed = file.crs and not file.transform.is_identity
        reference, crs = (file.transform, file.crs) if placed else file.gcps
    if not crs or not (crs.is_geographic or crs.is_projected):
        raise InputError(f"{image}: GeoJSON needs a georeferenced image; choose another --format")

    size, orientation, _ = decoding.read_header(image)

    def convert(points: np.ndarray) -> np.ndarray:
        from rasterio import transform, warp

        points = stored_points(points, orientation, size)  # the transform is of the stored pixels
        try:
            xs, ys = transform.xy(reference, points[:, 1], points[:, 0], offset="ul")
            return np.column_stack(warp.transform(crs, "EPSG:4326", xs, ys))
        except Exception as error:  # GDAL's errors share no public type
            raise InputError(f"{image}: cannot place the image on the globe: {error}") from None

    return convert


def to_text(sample: Sample, classes: Sequence[str]) -> str:
    convert, objects, features = pixels_to_degrees(sample.image), sample.objects, []
    assert objects.scores is not None
    points = objects.outlines.reshape(-1, 2)
    quads = (convert(points) if len(points) else points).reshape(-1, 4, 2)
    quads[..., 0] = np.unwrap(quads[..., 0], period=360)  # a box on the antimeridian stays small
    for quad, label, score in zip(quads, objects.labels, objects.scores.tolist(), strict=True):
        (ax, ay), (bx, by) = quad[2] - quad[0], quad[3] - quad[1]
        anticlockwise = [0, 1, 2, 3, 0] if ax * by > ay * bx else [0, 3, 2, 1, 0]
        ring = quad[anticlockwise].round(_DIGITS).tolist()
        features.append(
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring]},
                "properties": {"class": classes[label], "score": score, "image": sample.name},
            }
        )
    return json.dumps({"type": "FeatureCollection", "features": features})
