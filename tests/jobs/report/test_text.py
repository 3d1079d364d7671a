from jobs.report.erasure_text import format_erasure_result
from jobs.report.text import format_item_list, format_pipeline_result


def test_item_list_truncates_and_escapes_control_characters():
    assert format_item_list("Failed", ["a\x1b[2J\n", "b", "c"], max_count=1) == [
        "Failed (3):",
        r"  a\x1b[2J\n",
        "  and 2 more (--json lists them all)",
    ]


def test_pipeline_result_groups_unused_inputs_by_reason():
    unused = [{"location": f"{index}.png", "reason": "no image"} for index in range(5)]
    result = {
        **dict.fromkeys(
            ["images", "labelled", "melanomas", "masks", "unmatched_rows", "ingested", "seconds"], 0
        ),
        **dict.fromkeys(["failed", "conflicts", "replaced", "gone", "removed", "corrected"], ()),
        "store": "s.zarr",
        "computed": {},
        "left_out": {},
        "unused": [*unused, {"location": "a.csv", "reason": "no label"}],
    }
    text = format_pipeline_result(result)
    assert "Not used: no image (5):\n  0.png\n" in text
    assert "Not used: no label (1):\n  a.csv" in text


def test_erasure_result_names_every_model():
    models = [
        {"directory": f"model-{index}", "command": "train", "images": 1, "exists": True}
        for index in range(12)
    ]
    result = dict.fromkeys(["copies", "already_erased", "related"], ())
    text = format_erasure_result(result | {"store": "s", "dry_run": True, "erased": ["a"], "models": models})
    assert text.startswith("Dry run. Would erase 1 images")
    assert all(f"{model['directory']} holds traces" in text for model in models)
