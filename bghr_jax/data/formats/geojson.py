"""GeoJSON in longitude and latitude, for detections in a georeferenced image."""

import itertools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from bghr_jax.data.images.orientation import stored_points
from bghr_jax.data.records import Sample
from bghr_jax.errors import InputError

_DIGITS = 9  # a tenth of a millimetre


def pixels_to_degrees(image: Path) -> Callable[[np.ndarray], Float[np.ndarray, "n 2"]]:
    """The map from an image's points [n, 2] to WGS 84, by its transform or its control points."""
    from bghr_jax.data.images import decoding

    with decoding.open_geotiff(image) as file:
        placed = file.crs and not file.transform.is_identity
        reference, crs = (file.transform, file.crs) if placed else file.gcps
    if not crs or not (crs.is_geographic or crs.is_projected):
        raise InputError(f"{image}: GeoJSON needs a georeferenced image; choose another --format")
    if not placed and crs.is_geographic:  # or the fit would join 179 to -179 the long way round
        for point, x in zip(
            reference, np.unwrap([p.x for p in reference], period=360), strict=True
        ):
            point.x = x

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
    for quad, label, score in zip(quads, objects.labels, objects.scores.tolist(), strict=True):
        features.append(
            {
                "type": "Feature",
                "geometry": _geometry(quad),
                "properties": {"class": classes[label], "score": score, "image": sample.name},
            }
        )
    return json.dumps({"type": "FeatureCollection", "features": features})


def _geometry(quad: Float[np.ndarray, "4 2"]) -> dict[str, Any]:
    """As RFC 7946 asks: anticlockwise, within 180 degrees each way, and cut at the antimeridian."""
    longitudes = np.unwrap(quad[:, 0], period=360)
    longitudes -= (longitudes.min() + 180) // 360 * 360
    quad = np.column_stack([longitudes, quad[:, 1]]).round(_DIGITS)
    (ax, ay), (bx, by) = quad[2] - quad[0], quad[3] - quad[1]
    ring = quad[[0, 1, 2, 3, 0] if ax * by > ay * bx else [0, 3, 2, 1, 0]]
    if ring[:, 0].max() <= 180:
        return {"type": "Polygon", "coordinates": [ring.tolist()]}
    parts = _beside_antimeridian(ring, -1), _beside_antimeridian(ring, 1) - (360, 0)
    return {"type": "MultiPolygon", "coordinates": [[p.round(_DIGITS).tolist()] for p in parts]}


def _beside_antimeridian(ring: Float[np.ndarray, "5 2"], side: int) -> Float[np.ndarray, "n 2"]:
    """The closed ring of the part that lies short of 180 degrees (-1), or past it (1)."""
    points = []
    for start, end in itertools.pairwise(ring):
        if side * (start[0] - 180) >= 0:
            points.append(start)
        if (start[0] - 180) * (end[0] - 180) < 0:
            points.append(start + (end - start) * (180 - start[0]) / (end[0] - start[0]))
    return np.array([*points, points[0]])
