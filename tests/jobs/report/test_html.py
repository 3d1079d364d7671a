from html.parser import HTMLParser

import pandas as pd

from tests.jobs.learning.synthetic_tables import make_synthetic_store

MARKUP_TEXT = '=<script src="http://127.0.0.1:9/x">{{ 7 * 7 }}$x$'


class RecordingParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags = set()
        self.links = []
        self.texts = set()

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.add(text)


def test_report_is_self_contained_and_escapes_user_text(train_synthetic, tmp_path):
    store = make_synthetic_store(tmp_path / "store", 300)
    store.rows["id"] = MARKUP_TEXT + store.rows["id"]
    store.rows["centre"] = MARKUP_TEXT
    store.metadata = {MARKUP_TEXT: MARKUP_TEXT}
    subsets = {MARKUP_TEXT: ["fractal.*"], "other": ["abruptness.*"]}
    train_synthetic(store, overrides={"train.subsets": subsets, "train.grids.logistic": {"C": [0.1, 1]}})
    parser = RecordingParser()
    parser.feed((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))
    assert "script" not in parser.tags
    assert {link.partition(";")[0] for link in parser.links if link[0] != "#"} == {
        "data:image/svg+xml",
        "data:image/jpeg",
    }
    assert {
        MARKUP_TEXT,
        f"{MARKUP_TEXT}: {MARKUP_TEXT}",
        "Leaderboard",
        "Feature subsets",
        "Grids",
    } <= parser.texts
    assert pd.read_csv(tmp_path / "out" / "predictions.csv")["id"].str.startswith("'=").all()
