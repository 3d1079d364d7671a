import networkx as nx
import numpy as np
import pytest
from skimage import color, measure, segmentation
from skimage.graph import RAG

import features
from features.graph import Settings
from features.graph.analysis import build_lesion_graph
from features.graph.merge import merge_superpixels
from features.image.loading import load_working_image
from features.lesion import Lesion, prepare_lesion
from features.measures.regions import Regions
from features.settings import FeatureSettings
from tests.features.samples import (
    compute_named_values,
    make_disk_mask,
    make_image,
    make_lesion,
    select_by_prefix,
)


def measure_dispersion(label_map, lab):
    """Return the pixels' mean distance to their superpixel's mean color, and to its centroid in widths."""
    regions = measure.regionprops(label_map)
    colors = [lab[*region.coords.T] for region in regions]
    color_offsets = np.concatenate([pixels - pixels.mean(0) for pixels in colors])
    superpixel_width = np.sqrt(len(color_offsets) / len(regions))
    offsets = np.concatenate([region.coords - region.centroid for region in regions]) / superpixel_width
    return np.linalg.norm(color_offsets, axis=1).mean(), np.linalg.norm(offsets, axis=1).mean()


def compute_dispersion_ratios(lesion):
    """Divide the dispersion of the superpixels by that of scikit-image's masked SLIC."""
    rgb = lesion.image[lesion.box]
    lab = color.rgb2lab(rgb)
    actual = build_lesion_graph(lesion, Settings()).superpixel_map
    reference = segmentation.slic(rgb, 40, mask=lesion.cropped_mask)
    return np.divide(measure_dispersion(actual, lab), measure_dispersion(reference, lab))


@pytest.mark.parametrize(("seed", "node_count"), [(0, 20), (1, 20), (2, 3), (3, 100)])
def test_graph_is_region_adjacency_graph_of_connected_nodes(seed, node_count):
    lesion = make_lesion(seed)
    lesion_graph = build_lesion_graph(lesion, Settings(nodes=node_count))
    node_map = lesion_graph.node_map
    assert np.array_equal(node_map > 0, lesion.cropped_mask)
    assert node_map.max() == measure.label(node_map, connectivity=1).max() == node_count
    expected_adjacency = nx.to_numpy_array(RAG(node_map, connectivity=1), range(1, node_count + 1))
    assert np.array_equal(lesion_graph.graph.adjacency, expected_adjacency)
    column_count = 4 * (6 * node_count + 5) + 6 * (node_count + 4) + 2 * 47
    assert len(compute_named_values(lesion, "graph", nodes=node_count)) == column_count


def test_merge_joins_closest_adjacent_colors_first():
    levels = np.repeat(np.array([10, 100, 104, 200, 11, 30], np.uint8), 4)
    stripes = Regions.from_labels(np.tile(np.repeat(np.arange(1, 7, dtype=np.uint8), 4), (5, 1)), 6)
    merged = merge_superpixels(stripes, np.tile(levels, (3, 5, 1)), seed_count=6, node_count=4)
    assert merged.node_map[0, ::4].tolist() == [1, 2, 2, 3, 4, 4]


def test_graph_covers_largest_component():
    large = make_disk_mask((100, 160), 35, (50, 105))
    mask = large | make_disk_mask((100, 160), 15, (50, 25))
    lesion = Lesion(make_image(mask), mask)
    assert np.array_equal(build_lesion_graph(lesion, Settings()).node_map > 0, large[lesion.box])


def test_descriptors_use_documented_scales():
    lesion = make_lesion()
    lesion_graph = build_lesion_graph(lesion, Settings())
    descriptors = lesion_graph.descriptors
    adjacency = lesion_graph.graph.adjacency
    lab = color.rgb2lab(lesion.image[lesion.box])
    for node, region in enumerate(measure.regionprops(lesion_graph.node_map, lab)):
        mean_color = descriptors["color"][node, 2::7] * (50, 25, 25)
        assert mean_color == pytest.approx(region.intensity_mean, abs=0.15)
        assert descriptors["geometry"][node, 0] * 2 == pytest.approx(region.area * 20 / lesion.area)
    assert descriptors["texture"][:, :10].sum(1) == pytest.approx(4)
    values = compute_named_values(lesion, "graph")
    assert values["color_gft_weighted_energy"] == pytest.approx((descriptors["color"] ** 2).sum())
    assert values["unweighted_global_density"] == pytest.approx(adjacency.sum() / 380)
    assert values["nodes_mean_area"] == pytest.approx(0.5)
    assert select_by_prefix(values, "unweighted_local_strength").tolist() == sorted(adjacency.sum(1))


def test_color_signal_setting_changes_only_color_spectra():
    full = compute_named_values(make_lesion(), "graph", color_signal="full")
    reduced = compute_named_values(make_lesion(), "graph", color_signal="min_max_median")
    changed_names = {name for name in full if full[name] != reduced[name]}
    assert changed_names == {name for name in full if name.startswith("color_gft")}


def test_networkx_graph_matches_extracted_values():
    lesion = make_lesion()
    settings = {"size": 160}
    graph = features.superpixel_graph(lesion.image, lesion.mask, settings=settings)
    values = features.extract(lesion.image, lesion.mask, families=["graph"], settings=settings)
    assert len(graph) == 20
    assert nx.density(graph) == pytest.approx(values["graph.unweighted_global_density"])
    path_length = nx.average_shortest_path_length(graph, weight="texture")
    assert path_length == pytest.approx(values["graph.texture_global_path_length"])
    energy = sum(signal**2 for _, signal in graph.nodes(data="color"))
    assert energy == pytest.approx(values["graph.color_gft_weighted_energy"])


def test_slic_dispersion_matches_scikit_image():
    ratios = np.mean([compute_dispersion_ratios(make_lesion(seed)) for seed in range(3)], 0)
    assert (ratios < 1.03).all(), ratios


@pytest.mark.real_data
def test_slic_dispersion_matches_scikit_image_on_real_lesions(real_data):
    settings = FeatureSettings()
    image_paths = sorted((real_data / "isic2017-full" / "images").iterdir())[::25]
    mask_paths = sorted((real_data / "isic2017-full" / "masks").iterdir())[::25]
    ratios = []
    for image_path, mask_path in zip(image_paths, mask_paths, strict=True):
        rgb, mask = load_working_image(image_path, mask_path, settings.size)
        ratios.append(compute_dispersion_ratios(prepare_lesion(rgb, mask, settings)))
    assert (np.mean(ratios, 0) < 1.03).all(), ratios
