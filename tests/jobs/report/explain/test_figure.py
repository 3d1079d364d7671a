import io

import numpy as np
import pytest
from matplotlib.collections import PatchCollection, PathCollection

import features
from features.lesion import prepare_lesion
from features.settings import FeatureSettings
from jobs.report.explain import draw_explanation
from tests.features.drawn_lesions import draw_lesion
from tests.features.samples import select_by_prefix

SETTINGS = FeatureSettings(size=256)


def draw_figure(rgb, mask, image_id="lesion"):
    return draw_explanation(image_id, rgb, prepare_lesion(rgb, mask, SETTINGS), SETTINGS)


def get_panels_by_letter(figure):
    return {axes.get_title()[1]: axes for axes in figure.axes}


def get_collection(axes, collection_class):
    (collection,) = (item for item in axes.collections if isinstance(item, collection_class))
    return collection


def get_bar_widths(axes):
    return [bar.get_width() for bar in axes.child_axes[0].patches]


def test_panels_show_extracted_values():
    rgb, mask = draw_lesion((192, 256), center=(0.45, 0.55))
    values = features.extract(rgb, mask, settings=SETTINGS)
    panels = get_panels_by_letter(draw_figure(rgb, mask))

    nodes = get_collection(panels["c"], PathCollection)
    node_x, node_y = nodes.get_offsets().round().astype(int).T
    assert mask[node_y, node_x].sum() == 20
    assert (nodes.get_array() ** 2).sum() == pytest.approx(values["graph.color_gft_weighted_energy"])
    magnitudes = select_by_prefix(values, "graph.color_gft_weighted_")[:20]
    assert panels["d"].lines[0].get_ydata() == pytest.approx(magnitudes)

    band = get_collection(panels["e"], PatchCollection)
    radius = band.colorbar.ax.get_xlabel().split()[-1]
    assert band.get_array().mean() == pytest.approx(values[f"abruptness.r{radius}_rgb_b_homogeneity_mean"])
    steps = sorted(float(text.get_text()) for text in panels["e"].texts)
    assert steps == pytest.approx(select_by_prefix(values, "abruptness.sector_step"), abs=0.051)

    area_fractions = [values[f"color.split{number}_area_share"] for number in range(1, 5)]
    assert get_bar_widths(panels["f"]) == pytest.approx(area_fractions)
    assert get_bar_widths(panels["g"]) == pytest.approx(select_by_prefix(values, "color.cluster_"), abs=1e-6)
    assert panels["h"].lines[0].get_ydata() == pytest.approx(select_by_prefix(values, "fractal.log_area_r"))


@pytest.mark.parametrize(("mask_size", "expected_letters"), [(1, "cdeh"), (256, "e")])
def test_panels_report_undefined_values(mask_size, expected_letters):
    rgb, _ = draw_lesion((192, 256))
    mask = np.zeros((192, 256), bool)
    mask[:mask_size, :mask_size] = True
    # Rendering fails if this ID is parsed as mathtext.
    figure = draw_figure(rgb, mask, image_id=r"a$\broken{$")
    figure.savefig(io.BytesIO(), dpi=30)
    letters = [
        letter
        for letter, axes in get_panels_by_letter(figure).items()
        if any("Undefined" in text.get_text() for text in axes.texts)
    ]
    assert "".join(letters) == expected_letters
