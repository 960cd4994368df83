import json

import numpy as np
import pytest
import rasterio
from PIL import Image

from bghr_jax.data.formats import geojson
from bghr_jax.data.images import PixelScaling, page_warnings, read_image
from bghr_jax.data.reading import read_dataset
from bghr_jax.errors import InputError
from tests.data import label_files as lf
from tests.data.label_files import lay_out, only_objects


def photo(path, stored_size, orientation, painted=(0, 0, 0, 0)):
    exif, image = Image.Exif(), Image.new("L", stored_size)
    exif[0x0112] = orientation
    image.paste(255, painted)
    image.save(path, exif=exif)


@pytest.mark.parametrize(
    ("orientation", "stored_size", "name", "text", "warns"),
    [
        (6, (100, 200), "a.txt", lf.YOLO, True),
        (6, (100, 200), "a.txt", "", False),
        (6, (100, 200), "a.txt", lf.DOTA, False),  # a box lies beyond the stored width
        (6, (100, 200), "a.txt", lf.DOTA.splitlines()[0], True),
        (6, (100, 200), "a.xml", lf.VOC, False),
        (6, (200, 200), "a.xml", lf.voc(lf.bndbox(lf.HBOXES[0]), size=(200, 200)), True),
        (3, (200, 100), "a.xml", lf.VOC, True),
        (2, (200, 100), "a.txt", lf.YOLO, True),
        (1, (200, 100), "a.txt", lf.YOLO, False),
    ],
    ids=lambda value: str(value)[:8],
)
@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_an_orientation_that_labels_cannot_confirm_is_named(
    tmp_path, suffix, orientation, stored_size, name, text, warns
):
    photo(tmp_path / f"a.{suffix}", stored_size, orientation)
    warnings = read_dataset(lay_out(tmp_path, {name: text})).warnings
    assert any("EXIF orientation" in warning for warning in warnings) == warns


@pytest.mark.parametrize("need_images", [True, False])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_of_the_stored_pixels_turn_with_them(tmp_path, orientation, need_images):
    for stem, hbox in zip("ab", lf.HBOXES, strict=True):  # only b's box tells
        photo(tmp_path / f"{stem}.png", lf.SIZE, orientation, hbox)
        lay_out(tmp_path, {f"{stem}.xml": lf.voc(lf.bndbox(hbox))})
    lay_out(tmp_path, {"train.txt": "a\nb", "val.txt": "a"})
    for sample in read_dataset(tmp_path, need_images=need_images).splits["train"]:
        painted = Image.fromarray(read_image(sample.image, PixelScaling())).getbbox()
        assert (sample.size, sample.objects.hboxes.tolist()) == ((100, 200), [list(painted)])


def test_boxes_that_fit_only_the_upright_image_stay(tmp_path):
    photo(tmp_path / "a.png", (100, 200), 6)
    text = lf.coco({"bbox": [120, 40, 40, 20]}, size=(100, 200))
    objects = only_objects(read_dataset(lay_out(tmp_path, {"labels.json": text})))
    assert objects.hboxes.tolist() == lf.HBOXES[1:]
    with pytest.raises(InputError, match=r"showed the image upright.*swap the declared"):
        read_dataset(lay_out(tmp_path, {"labels.json": text.replace("120", "20")}))


def test_label_studio_declares_the_stored_size_and_scales_only_polygons_by_it(tmp_path):
    photo(tmp_path / "a.png", (100, 200), 6)
    squeezed = {
        "bbox": [10, 20, 35, 116],
        "segmentation": [lf.flat(np.multiply(lf.QUADS[0], [0.5, 2]))],
    }
    document = json.loads(lf.coco({"bbox": [20, 10, 70, 60]}, squeezed, size=(100, 200)))
    document["info"] = {"contributor": "Label Studio"}
    objects = only_objects(read_dataset(lay_out(tmp_path, {"result.json": json.dumps(document)})))
    np.testing.assert_allclose(objects.hboxes, [lf.HBOXES[0], lf.HULLS[0]])
    np.testing.assert_allclose(objects.quads[1], lf.QUADS[0])


def test_a_declared_size_may_be_a_pixel_or_two_out(tmp_path):
    def read(size):
        return read_dataset(
            lf.lay_out_format(tmp_path, "voc", lf.voc(lf.bndbox(lf.HBOXES[0]), size=size))
        )

    for size in [(201, 100), (199, 98)]:
        [sample], [warning] = (dataset := read(size)).splits["all"], dataset.warnings
        assert sample.size == lf.SIZE and sample.objects.hboxes.tolist() == lf.HBOXES[:1]
        assert f"{size[0]} x {size[1]}" in warning
    with pytest.raises(InputError, match="declares 200 x 103"):
        read((200, 103))


def test_further_pages_are_named(tmp_path):
    page = Image.new("L", lf.SIZE)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page, page])
    [warning] = read_dataset(lay_out(tmp_path, {"a.txt": lf.YOLO})).warnings
    assert "several pages" in warning and warning.endswith("a.tif has 3")
    assert page_warnings([tmp_path / "a.tif", tmp_path / "a.txt"]) == (warning,)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_turned_geotiff_keeps_its_place_on_the_map(tmp_path):
    photo(path := tmp_path / "a.tif", lf.SIZE, 6)
    with rasterio.open(path, "r+") as file:
        file.crs, file.transform = "EPSG:4326", rasterio.Affine(0.01, 0, 10, 0, -0.01, 50)
    top_right = np.array([[100.0, 0]])  # of the upright image, and so the stored top left
    np.testing.assert_allclose(geojson.pixels_to_degrees(path)(top_right), [[10, 50]])
