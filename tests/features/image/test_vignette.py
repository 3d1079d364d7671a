import cv2

from features.image.vignette import find_field_of_view
from tests.features.drawn_lesions import add_vignette, draw_lesion


def test_field_of_view_excludes_vignette_and_caption():
    rgb, lit_mask = add_vignette(draw_lesion()[0])
    cv2.putText(rgb, "20x", (5, 25), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    field_of_view = find_field_of_view(rgb)
    assert not field_of_view[~lit_mask].any()
    assert field_of_view[lit_mask].mean() > 0.93


def test_field_of_view_includes_black_lesion_at_frame_edge():
    rgb, mask = draw_lesion(center=(0.1, 0.5))
    rgb[mask] = 5
    assert find_field_of_view(rgb).all()
