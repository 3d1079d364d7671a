"""Classes of task=diagnosis, from label tables and directories as they are scanned."""

from types import SimpleNamespace

import pytest

from jobs.errors import SourceError
from jobs.schema.diagnosis_classes import get_diagnosis_class, match_class
from jobs.settings.archive import LabelSettings
from jobs.store.label_conflicts import get_labels
from tests.jobs.archive.source_files import scan_locations, write_files

HIERARCHY_HEADER = "diagnosis,diagnosis_1,diagnosis_2,diagnosis_3"


def write_source(root, header, rows):
    image_ids = [f"ISIC_{index:07d}" for index in range(len(rows))]
    lines = [f"isic_id,{header}", *map(",".join, zip(image_ids, rows, strict=True))]
    return write_files(
        root, {f"{name}.jpg": "" for name in image_ids} | {"labels.csv": "\n".join(lines) + "\n"}
    )


def list_classes(source):
    annotations = scan_locations(source).annotations
    return [get_diagnosis_class(annotations[image_id]) for image_id in sorted(annotations)]


@pytest.mark.parametrize(
    ("header", "expected_by_row"),
    [
        ("dx", {name.lower(): name for name in ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")}),
        (
            "MEL,NV,AK,SCC,UNK",
            {"1.0,0.0,0.0,0.0,0.0": "MEL", "0,1,0,0,0": "NV", "0,0,1,0,0": "AKIEC", "0,0,0,1,0": "SCC"}
            | {"0,0,0,0,1": None, "0,1,1,0,0": None},
        ),
        ("melanoma,seborrheic_keratosis", {"1.0,0.0": "MEL", "0.0,1.0": "BKL", "0.0,0.0": "NV"}),
        ("Common Nevus,Atypical Nevus,Melanoma", {"X,,": "NV", ",X,": "NV", ",,X": "MEL"}),
        (
            "patient_id,diagnosis,benign_malignant,target",
            {
                "p,unknown,benign,0": None,
                "p,lentigo NOS,benign,0": "BKL",
                "p,cafe-au-lait macule,benign,0": None,
                "p,melanoma,malignant,1": "MEL",
                "p,nevus,malignant,1": None,
            },
        ),
        ("dx,moles", {"bcc,1": "BCC", "nv,0": "NV"}),
        (
            HIERARCHY_HEADER,
            {
                ",Benign,,": None,
                ",Malignant,,": None,
                "nevus,Benign,,": "NV",
                ",Benign,Benign melanocytic proliferations,Nevus": "NV",
                ",Benign,Benign melanocytic proliferations,Lentigo simplex": None,
                ",Benign,Benign epidermal proliferations,Epidermal nevus": None,
                ",Benign,Benign epidermal proliferations,Lichen planus like keratosis": "BKL",
                ",Benign,Benign soft tissue proliferations - Vascular,Hemangioma": "VASC",
                ",Benign,Benign soft tissue proliferations - Fibro-histiocytic,Dermatofibroma": "DF",
                ",Benign,Benign soft tissue proliferations - Fibro-histiocytic,Scar": None,
                "nevus,Benign,Collision - Only benign proliferations,": None,
                ",Indeterminate,Indeterminate epidermal proliferations,Solar or actinic keratosis": "AKIEC",
                ",Malignant,Malignant melanocytic proliferations (Melanoma),Melanoma in situ": "MEL",
                ",Malignant,Malignant adnexal epithelial proliferations - Follicular,"
                "Basal cell carcinoma": "BCC",
                ',Malignant,Malignant epidermal proliferations,"Squamous cell carcinoma, Invasive"': "SCC",
                "seborrheic keratosis,Malignant,Malignant epidermal proliferations,"
                "Squamous cell carcinoma in situ": "AKIEC",
            },
        ),
    ],
    ids=["ham10000", "one-hot", "isic-2017", "ph2", "isic-2020", "unrelated-flag", "archive"],
)
def test_table_forms_map_to_isic_classes(tmp_path, header, expected_by_row):
    assert list_classes(write_source(tmp_path, header, expected_by_row)) == list(expected_by_row.values())


def test_class_directories_map_to_isic_classes(tmp_path):
    names = {
        "1_nevus_images": "NV",
        "4. Basal Cell Carcinoma (BCC) 3323": "BCC",
        "SeborrheicKeratosis": "BKL",
    }
    names |= {"Melanoma 15.75k": "MEL", "benign": None}
    source = write_files(tmp_path, {f"{name}/{index}x.jpg": "" for index, name in enumerate(names)})
    assert list_classes(source) == list(names.values())


@pytest.mark.parametrize("text", ["nevus?", "possible BCC", "no nevus", "melanoma or nevus", "psoriasis", ""])
def test_hedged_or_other_diagnosis_has_no_class(text):
    assert match_class(text) is None


def test_custom_class_column_is_ingested_and_spellings_are_unified(tmp_path):
    source = write_source(tmp_path, "class", ["Eczema", "eczema ", "Eczema", "psoriasis", "N/A", "tbc"])
    with pytest.raises(SourceError, match=r"labels\.classes=NAME"):
        scan_locations(source, labels=[source / "labels.csv"])
    settings = LabelSettings(classes="Class", unknown="tbc")
    annotations = scan_locations(
        source, labels=[source / "labels.csv"], columns=settings.model_dump()
    ).annotations
    rows = [
        SimpleNamespace(id=image_id, content_hash=image_id, annotation=annotation, label_withheld=False)
        for image_id, annotation in sorted(annotations.items())
    ]
    assert list(get_labels(rows, "diagnosis", settings).values()) == [
        *["Eczema"] * 3,
        "psoriasis",
        None,
        None,
    ]
    rows[0].content_hash = rows[3].content_hash
    rows[1].label_withheld = True
    assert list(get_labels(rows, "diagnosis", settings).values()) == [None, None, "Eczema", None, None, None]
