"""A TFDS detection set that is already prepared, unpacked once into the cache as COCO."""

import hashlib
import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.proto import tf_example_pb2

from bghr_jax.data import files, layout
from bghr_jax.data.cache_folder import build_once
from bghr_jax.data.formats import data_yaml
from bghr_jax.data.images import decoding
from bghr_jax.data.images.orientation import upright_points
from bghr_jax.errors import InputError

_VERSION = 2  # of what is unpacked


def unpack(name: str) -> Path:
    """The folder that holds the set's images and labels. Nothing is downloaded."""
    try:
        builder = read_only_builder.builder_from_files(name, data_dir=os.getenv("TFDS_DATA_DIR"))
    except (tfds.core.DatasetNotFoundError, ValueError):
        raise InputError(
            f"tfds:{name}: no prepared data set of that name is in TFDS_DATA_DIR "
            "(by default ~/tensorflow_datasets); prepare it with `tfds build`"
        ) from None
    source = [(path, path.stat().st_mtime_ns) for path in files.walk(Path(builder.data_dir))]
    key = hashlib.sha256(repr((_VERSION, source)).encode()).hexdigest()[:16]
    folder = files.cache_folder() / "tfds" / key
    try:
        build_once(folder, lambda new: _write(builder.info, new))
    except (InputError, ValueError) as error:
        raise InputError(f"tfds:{name}: {error}") from None
    return folder


def _write(info: Any, folder: Path) -> None:
    image_key, objects_key, bbox_key, label_key = _feature_keys(info.features)
    classes = info.features[objects_key][label_key].names if label_key else ["object"]
    splits = {}
    for split in info.splits.values():
        name = files.safe_name(layout.split_name(split.name))
        splits[name] = f"{name}/images"
        (folder / splits[name]).mkdir(parents=True)
        images: list[dict[str, Any]] = []
        annotations = []
        for index, record in enumerate(_records(split, info.file_format)):
            features = tf_example_pb2.Example.FromString(record).features.feature
            encoded = features[image_key].bytes_list.value[0]
            file_name = f"{name}_{index:06d}.{_suffix(encoded)}"
            (folder / splits[name] / file_name).write_bytes(encoded)
            size, orientation, _ = decoding.read_header(folder / splits[name] / file_name)
            images.append(
                {"id": index, "file_name": file_name, "width": size[0], "height": size[1]}
            )
            fractions = np.reshape(
                features[f"{objects_key}/{bbox_key}"].float_list.value, (-1, 2, 2)
            )
            columns = {
                field: features[f"{objects_key}/{key}"].int64_list.value
                for field, key in [
                    ("category_id", label_key),
                    ("iscrowd", "is_crowd"),
                    ("difficult", "is_difficult"),
                ]
            }
            # TFDS puts y first, and decodes images without their EXIF orientation.
            corners = upright_points(fractions[..., ::-1], orientation, (1, 1))
            for row, (low, high) in enumerate(np.sort(corners, axis=1) * size):
                bbox = np.concatenate([low, high - low]).round(3).tolist()
                flags = {field: values[row] if values else 0 for field, values in columns.items()}
                annotations.append({"image_id": index, "bbox": bbox, **flags})
        categories = [{"id": id, "name": name} for id, name in enumerate(classes)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / name / "annotations.json").write_text(json.dumps(document))
    (folder / "data.yaml").write_bytes(files.encode(data_yaml.to_text(classes, splits)))


def _suffix(encoded: bytes) -> str:
    starts = {b"\x89P": "png", b"BM": "bmp", b"RI": "webp", b"II": "tiff", b"MM": "tiff"}
    return starts.get(encoded[:2], "jpeg")


def _feature_keys(features: Any) -> tuple[str, str, str, str | None]:
    """The names of the image, of the sequence of objects, and of their boxes and classes."""
    image = _key_of(features, tfds.features.Image, "image")
    for key, sequence in features.items():
        if image and isinstance(sequence, tfds.features.Sequence):
            bbox = _key_of(sequence.feature, tfds.features.BBoxFeature, "bbox")
            if bbox:
                return (
                    image,
                    key,
                    bbox,
                    _key_of(sequence.feature, tfds.features.ClassLabel, "label"),
                )
    raise ValueError("not a detection set: it needs an Image, and a Sequence with a BBoxFeature")


def _key_of(features: Any, kind: type, usual: str) -> str | None:
    items = features.items() if isinstance(features, tfds.features.FeaturesDict) else ()
    keys = [key for key, feature in items if isinstance(feature, kind)]
    return usual if usual in keys else min(keys, default=None)


def _records(split: Any, file_format: Any) -> Iterator[bytes]:
    """TFDS itself reads TFRecord, its default format, only through TensorFlow."""
    if file_format == tfds.core.FileFormat.ARRAY_RECORD:
        from array_record.python.array_record_data_source import ArrayRecordDataSource

        with ArrayRecordDataSource(split.file_instructions) as source:
            yield from (source[index] for index in range(len(source)))
    elif file_format in (None, tfds.core.FileFormat.TFRECORD):
        for path in split.filepaths:
            with Path(path).open("rb") as file:
                while header := file.read(12):  # a length and a checksum
                    yield file.read(struct.unpack("<QI", header)[0] + 4)[:-4]
    else:
        raise ValueError(f"prepared as {file_format.value}; prepare it as array_record or tfrecord")
