"""Any horizontal labels as each tool exports them, among all else that it may say of them."""

import json

import numpy as np

from tests.data import label_files as lf

MASK = [10, 80, 30, 70, 50, 78, 44, 95, 20, 97]  # the last object, where the format has masks
POINTS = np.reshape(MASK, (-1, 2)).tolist()


def corners(hbox):
    x0, y0, x1, y1 = hbox
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def dota(hboxes):
    rows = (
        ", ".join(map(str, [*lf.flat(corners(hbox)), "big ship", row % 3]))
        for row, hbox in enumerate(hboxes)
    )
    text = "\ufeffimagesource:GoogleEarth\r\ngsd:0.1\r\n\r\n# 船\r\n" + "\r\n".join(rows)
    return {"val/images/a.PNG": None, "val/labelTxt/a.txt": text, "README.txt": "Mine"}


def yolo(hboxes):
    sized = np.hstack([hboxes[:, :2] + hboxes[:, 2:], 2 * (hboxes[:, 2:] - hboxes[:, :2])])
    rows = (f"1 {lf.joined(row)} 0.9 17\n" for row in sized / np.tile(lf.SIZE, 2) / 2)
    return {
        "valid/images/a.png": None,
        "valid/images/empty.png": None,
        "valid/labels/a.txt": "".join(rows),
        "data.yaml": "# mine\ntrain: ../valid/images\nval: valid/images\nnames: [no, ship]\nx: 1\n",
    }


def _voc(hboxes, rest):
    bodies = [f"<pose>é &amp; 船</pose>{lf.bndbox(hbox)}{rest}" for hbox in hboxes]
    text = lf.voc(*bodies, names=["ship"] * len(bodies), head='<!-- mine --><owner line="x"/>')
    return {
        "JPEGImages/a.jpg": None,
        "Annotations/a.xml": f'<?xml version="1.0"?>\n<!-- first -->\n{text}\n',
        "ImageSets/Main/train.txt": "a\n",
        "SegmentationClass/a.png": None,
        "labelmap.txt": "ship:0,0,0::\n",
    }


def voc(hboxes):
    return _voc(hboxes, f"<part><name>bow</name>{lf.bndbox([1, 2, 3, 4])}</part>")


def rolabelimg(hboxes):
    return _voc(hboxes, "<type>bndbox</type><difficult>1</difficult>")


def cvat_voc(hboxes):
    pairs = (lf.tags("name value", pair) for pair in (("rotation", 0.0), ("hull", "wood")))
    attributes = "".join(f"<attribute>{pair}</attribute>" for pair in pairs)
    return _voc(hboxes, f"<occluded>0</occluded><attributes>{attributes}</attributes>")


def coco(hboxes, **rest):
    entries = [{"bbox": [x0, y0, x1 - x0, y1 - y0]} for x0, y0, x1, y1 in hboxes.tolist()]
    entries.append({"bbox": [10, 70, 40, 27], "segmentation": [MASK]})
    size = {"width": 200, "height": 100}
    document = {
        "licenses": [{"id": 3, "name": "é"}],
        "categories": [{"id": 7, "name": "ship", "color": "red"}, {"id": 0, "name": "unused"}],
        "images": [{"id": 40, "file_name": "port/a.png", "license": 3, **size}],
        "annotations": [
            {"id": 900 - 3 * row, "image_id": 40, "category_id": 7, "area": 1, "iscrowd": 0}
            | {"segmentation": [], "note": [row, None], **entry, **rest}
            for row, entry in enumerate(entries)
        ],
    }
    text = json.dumps(document, indent=2, ensure_ascii=False)
    return {"images/port/a.png": None, "annotations/instances_default.json": text}


def cvat_coco(hboxes):
    return coco(hboxes, attributes={"occluded": True, "rotation": 0.0, "track_id": 4})


def _cvat(body):
    label = "<name>{}</name><color>#fa3253</color><type>any</type><attributes>\n</attributes>"
    labels = "".join(f"<label>{label.format(name)}</label>" for name in ("unused", "ship"))
    size = (
        f"<mode>annotation</mode><original_size>{lf.tags('width height', lf.SIZE)}</original_size>"
    )
    meta = f"<meta><task><id>5</id>{size}<labels>{labels}</labels></task></meta>"
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>'
    return f"{head}\n  {meta}\n{body}</annotations>\n"


def _cvat_box(hbox, rest):
    place = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*hbox)
    hull = '<attribute name="hull">wood &lt;</attribute>'
    return f'    <box {rest} occluded="1" {place} z_order="2">\n      {hull}\n    </box>\n'


def cvat(hboxes):
    drawn = "".join(_cvat_box(hbox, 'label="ship" source="manual" group_id="3"') for hbox in hboxes)
    points = ";".join(f"{x},{y}" for x, y in POINTS)
    drawn += f'<tag label="unused"/><polygon label="ship" occluded="0" points="{points}"/>'
    image = f'<image id="9" name="a.png" subset="Train" width="200" height="100">\n{drawn}</image>'
    return {"images/Train/a.png": None, "annotations.xml": _cvat(image)}


def cvat_video(hboxes):
    tracks = (
        f'<track id="{row}" label="ship">\n'
        + _cvat_box(hbox, 'frame="3" keyframe="1" outside="0"')
        + _cvat_box(hbox, 'frame="4" keyframe="1" outside="1"')
        + "</track>"
        for row, hbox in enumerate(hboxes)
    )
    return {"images/frame_000003.PNG": None, "annotations.xml": _cvat("".join(tracks))}


def _percentages(hboxes):
    sized = np.hstack([hboxes[:, :2], hboxes[:, 2:] - hboxes[:, :2]]) / np.tile(lf.SIZE, 2) * 100
    keys = "x", "y", "width", "height"
    return [dict(zip(keys, row, strict=True), rotation=0) for row in sized.tolist()]


def label_studio(hboxes):
    common = {"original_width": 200, "original_height": 100, "to_name": "image"}
    results = [
        common
        | {"id": f"r{row}", "from_name": kind, "type": kind, "meta": {"text": ["mine"]}}
        | {"value": value | {kind: [text]}}
        for row, value in enumerate(_percentages(hboxes))
        for kind, text in (("rectanglelabels", "ship"), ("choices", "wood"))
    ]
    polygon = {"points": (np.divide(POINTS, lf.SIZE) * 100).tolist(), "polygonlabels": ["ship"]}
    results += [
        common | {"id": "p", "from_name": "p", "type": "polygonlabels", "value": polygon},
        {"type": "relation", "from_id": "r0", "to_id": "p", "direction": "right"},
    ]
    annotations = [{"id": 2, "result": results}, {"id": 3, "result": [], "was_cancelled": True}]
    task = {"id": 8, "data": {"image": "/data/upload/1/0a1b2c3d-a%20b.png"}}
    return {"a b.png": None, "project-1.json": json.dumps([task | {"annotations": annotations}])}


def label_studio_min(hboxes):
    regions = [value | {"rectanglelabels": ["ship"]} for value in _percentages(hboxes)]
    task = {"image": "/data/local-files/?d=mine/a.png", "label": regions, "annotation_id": 2}
    return {"images/a.png": None, "project-1.json": json.dumps([task])}


def labelme(hboxes, version="5.4.1", points=lambda hbox: corners(hbox)[::2], **rest):
    drawn = [("rectangle", points(hbox)) for hbox in hboxes.tolist()]
    shapes = [
        {"label": "ship", "points": points, "group_id": row, "shape_type": kind}
        | {"flags": {"wet": True}, "description": "mine", **rest}
        for row, (kind, points) in enumerate([("point", [[1, 2]]), *drawn, ("polygon", POINTS)])
    ]
    document = {"version": version, "flags": {}, "shapes": shapes, "imagePath": "../images/a.png"}
    document |= {"imageData": None, "imageHeight": 100, "imageWidth": 200}
    return {"images/a.png": None, "labels/a.json": json.dumps(document, indent=2)}


def labelme_7(hboxes):
    return labelme(hboxes, "7.9.1")


def x_anylabeling(hboxes):
    return labelme(hboxes, "4.2.1", corners, difficult=False, attributes={"hull": "wood"})


EXPORTS = [dota, yolo, voc, rolabelimg, cvat_voc, coco, cvat_coco, cvat, cvat_video]
EXPORTS += [label_studio, label_studio_min, labelme, labelme_7, x_anylabeling]
