import base64
import json

import cv2
import numpy as np
import pytest

from features.errors import InvalidImageError
from tests.features.image.samples import (
    COLUMNS,
    HEIGHT,
    MASK,
    RGB,
    ROWS,
    WIDTH,
    compute_jaccard,
    encode_image,
    encode_oriented,
    load_mask,
    make_ellipse,
)


def make_shape(points, shape_type="polygon", label="lesion", **fields):
    return {"label": label, "points": points, "shape_type": shape_type, **fields}


def make_polygon(mask, **fields):
    (contour,), _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return make_shape(contour[:, 0].tolist(), **fields)


def encode_labelme(*shapes, encoding="utf-8", **fields):
    document = {"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT, "imageData": None, **fields}
    return json.dumps(document, ensure_ascii=False).encode(encoding)


POLYGON = make_polygon(MASK)
HOLE = make_ellipse(8, 8)
SPOT = make_ellipse(8, 8, center=(105, 140))
BITMAP = base64.b64encode(encode_image(MASK[20:90, 25:115].astype(np.uint8))).decode()
DOCUMENTS = {
    "polygon": (encode_labelme(POLYGON), MASK),
    "no shape type": (encode_labelme({"label": "nevus", "points": POLYGON["points"]}), MASK),
    "no size": (encode_labelme(POLYGON, imageWidth=None, imageHeight=None), MASK),
    "byte-order mark": (encode_labelme(POLYGON, encoding="utf-8-sig"), MASK),
    "utf-16": (encode_labelme(POLYGON, encoding="utf-16"), MASK),
    "windows-1252": (encode_labelme(make_polygon(MASK, label="lésion"), encoding="cp1252"), MASK),
    "rectangle": (
        encode_labelme(make_shape([[90, 70], [0, 0]], "rectangle")),
        (ROWS <= 70) & (COLUMNS <= 90),
    ),
    "bitmap": (encode_labelme(make_shape([[25, 20], [114, 89]], "mask", mask=BITMAP)), MASK),
    "two polygons": (encode_labelme(POLYGON, make_polygon(SPOT)), MASK | SPOT),
    "nested labels": (encode_labelme(POLYGON, make_polygon(HOLE, label="globules")), MASK),
    "hole": (encode_labelme(POLYGON, make_polygon(HOLE, label="_background_")), MASK & ~HOLE),
    "artifact": (encode_labelme(POLYGON, make_polygon(SPOT, label="Ruler")), MASK),
    "bounding box": (encode_labelme(POLYGON, make_shape([[20, 15], [120, 95]], "rectangle")), MASK),
    "point": (encode_labelme(POLYGON, make_shape([[3, 3]], "point")), MASK),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_labelme_shapes_are_rasterized(name):
    data, expected = DOCUMENTS[name]
    assert np.array_equal(load_mask(data), expected)


def test_labelme_circle_is_center_and_rim_point():
    mask = load_mask(encode_labelme(make_shape([[70, 54], [94, 72]], "circle")))
    assert compute_jaccard(mask, make_ellipse(30.5, 30.5)) > 0.97


@pytest.mark.parametrize(("orientation", "turn_count"), [(6, -1), (3, 2)])
def test_labelme_coordinates_refer_to_upright_image(orientation, turn_count):
    data = encode_labelme(make_polygon(np.rot90(MASK, turn_count).copy()), imageWidth=None, imageHeight=None)
    assert np.array_equal(load_mask(data, encode_oriented(RGB, "PNG", orientation)), MASK)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encode_labelme(POLYGON)[:-30], "not valid labelme JSON"),
        (b'{"annotations": []}', "not valid labelme JSON"),
        (encode_labelme(), r"no shape that encloses a lesion \(shapes: none"),
        (encode_labelme(make_shape([[1, 1], [9, 9]], "line")), "shapes: line 'lesion'"),
        (encode_labelme(make_shape([[1, 1], [9, 9]])), "too few points"),
        (encode_labelme(make_shape([[1, 1], [1e12, 9]], "circle")), "far outside"),
        (encode_labelme(POLYGON, make_polygon(SPOT, label="other")), "labels 'lesion', 'other'"),
        (encode_labelme(POLYGON, imageWidth=40000, imageHeight=30000), "over the limit"),
        (encode_labelme(POLYGON, imageWidth=HEIGHT), "the mask is 120 x 120"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_labelme_file_is_rejected(data, message):
    with pytest.raises(InvalidImageError, match=message):
        load_mask(data)
