"""One small image's labels, written out by hand in each format."""

import json
import zlib

import numpy as np
from PIL import Image

SIZE = (200, 100)
HBOXES = [[20, 10, 90, 70], [120, 40, 160, 60]]
# A 50 x 50 square would hide a wrong turn, so the first is 75 x 16.7, turned by atan(3/4).
QUADS = [
    [[30, 10], [90, 55], [80, 205 / 3], [20, 70 / 3]],
    [[120, 40], [160, 40], [160, 60], [120, 60]],
]
HULLS = [[20, 10, 90, 205 / 3], HBOXES[1]]
BOX = (55, 235 / 6, 75, 50 / 3, np.arctan2(3, 4))
NAMES = ["ship", "car"]


def flat(quad):
    return np.ravel(quad).tolist()


def joined(values):
    return " ".join(f"{value:.9g}" for value in np.ravel(values))


def tags(names, values):
    return "".join(f"<{n}>{v}</{n}>\n" for n, v in zip(names.split(), values, strict=True))


def voc(*bodies, names=NAMES, size=SIZE, head=""):
    objects = "".join(
        f"<object>\n<name>{name}</name>\n{body}</object>\n"
        for name, body in zip(names, bodies, strict=False)
    )
    return f"<annotation>{head}<size>\n{tags('width height', size)}</size>\n{objects}</annotation>"


def bndbox(hbox):
    return f"<bndbox>\n{tags('xmin ymin xmax ymax', hbox)}</bndbox>\n"


def dior_box(quad):
    corners = ("left_top", "right_top", "right_bottom", "left_bottom")
    return f"<robndbox>{tags(' '.join(f'x_{c} y_{c}' for c in corners), flat(quad))}</robndbox>"


def coco(*entries, file_name="a.png", size=SIZE):
    document = {
        "images": [{"id": 7, "file_name": file_name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 40, "name": "car"}, {"id": 0, "name": "ship"}],
        "annotations": [
            {"image_id": 7, "category_id": id, **entry}
            for id, entry in zip((0, 40), entries, strict=False)
        ],
    }
    return json.dumps(document, indent=1)


def labelme(*shapes):
    entries = [
        {"label": name, "shape_type": kind, "points": points}
        for name, (kind, points) in zip(NAMES, shapes, strict=False)
    ]
    return json.dumps({"shapes": entries, "imageWidth": 200, "imageHeight": 100}, indent=1)


def hrsc_object(hbox, box):
    given = tags("box_xmin box_ymin box_xmax box_ymax", hbox)
    return (
        f"<HRSC_Object>{given}{tags('mbox_cx mbox_cy mbox_w mbox_h mbox_ang', box)}</HRSC_Object>"
    )


DOTA = f"{joined(QUADS[0])} ship 0\n{joined(QUADS[1])} car 0\n"
YOLO = "0 0.275 0.4 0.35 0.6\n1 0.7 0.5 0.2 0.2\n"
VOC = voc(*map(bndbox, HBOXES))
DIOR = voc(*map(dior_box, QUADS))
COCO = coco({"bbox": [20, 10, 70, 60]}, {"bbox": [120, 40, 40, 20]})
_UNTURNED = [BOX[0] - 37.5, BOX[1] - 25 / 3, 75, 50 / 3]

# name: (format reported, file, text, horizontal boxes, rotated shapes)
FORMATS = {
    "dota": ("dota", "labelTxt/a.txt", DOTA, HULLS, QUADS),
    "yolo": ("yolo", "labels/a.txt", YOLO, HBOXES, None),
    "yolo-obb": (
        "yolo-obb",
        "labels/a.txt",
        "".join(f"{i} {joined(np.divide(quad, SIZE))}\n" for i, quad in enumerate(QUADS)),
        HULLS,
        QUADS,
    ),
    "voc": ("voc", "Annotations/a.xml", VOC, HBOXES, None),
    "dior-r": ("dior-r", "Annotations/a.xml", DIOR, HULLS, QUADS),
    "rolabelimg": (
        "rolabelimg",
        "images/a.xml",
        voc(
            f"<type>robndbox</type><robndbox>{tags('cx cy w h angle', BOX)}</robndbox>",
            f"<type>bndbox</type>{bndbox(HBOXES[1])}",
        ),
        HULLS,
        QUADS,
    ),
    "ssdd": (
        "ssdd",
        "Annotations/a.xml",
        voc(
            *(
                f"<rotated_bndbox>{tags('x1 y1 x2 y2 x3 y3 x4 y4', flat(quad))}</rotated_bndbox>"
                for quad in QUADS
            )
        ),
        HULLS,
        QUADS,
    ),
    "hrsc": (
        "hrsc",
        "Annotations/a.xml",
        f"<HRSC_Image><HRSC_Objects>{hrsc_object(HBOXES[0], BOX)}"
        f"{hrsc_object(HBOXES[1], (140, 50, 40, 20, 0))}</HRSC_Objects></HRSC_Image>",
        HBOXES,
        QUADS,
    ),
    "coco": ("coco", "labels.json", COCO, HBOXES, None),
    "coco-polygons": (
        "coco",
        "annotations/instances_default.json",
        coco(
            {"bbox": [20, 10, 70, 60], "segmentation": [flat(QUADS[0])]},
            {"segmentation": [flat(QUADS[1])]},
        ),
        HBOXES,
        QUADS,
    ),
    "cvat": (
        "coco",
        "labels.json",
        coco(
            {"bbox": _UNTURNED, "attributes": {"rotation": np.degrees(BOX[4])}},
            {"bbox": [120, 40, 40, 20], "segmentation": [], "attributes": {"rotation": 0}},
        ),
        HULLS,
        QUADS,
    ),
    "labelme": (
        "labelme",
        "images/a.json",
        labelme(("rectangle", [[90, 70], [20, 10]]), ("rectangle", QUADS[1])),
        HBOXES,
        None,
    ),
    "x-anylabeling": (
        "labelme",
        "images/a.json",
        labelme(("rotation", QUADS[0]), ("rectangle", [[120, 60], [160, 40]])),
        HULLS,
        QUADS,
    ),
}


def lay_out(root, tree):
    """Writes text, bytes, and, for None, an image that differs from all others."""
    for name, content in tree.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            blocks = np.random.default_rng(zlib.crc32(name.encode())).integers(256, size=(2, 4, 3))
            Image.fromarray(blocks.astype(np.uint8)).resize(SIZE, Image.NEAREST).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def lay_out_format(root, name, content=None):
    _, file, text, _, _ = FORMATS[name]
    tree = {"images/a.png": None, "classes.txt": "ship\ncar\n"}
    return lay_out(root, tree | {file: text if content is None else content})


def only_objects(dataset):
    [[sample]] = dataset.splits.values()
    return sample.objects


def counts(dataset):
    """Each split as {sample name: number of objects}."""
    return {k: {s.name: len(s.objects) for s in split} for k, split in dataset.splits.items()}
