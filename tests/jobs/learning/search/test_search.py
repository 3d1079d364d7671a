import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from cluster.errors import ClusterError
from cluster.monitor import WorkerMonitor
from jobs.errors import ModelError
from jobs.learning.estimators.adapters import FeatureScaler
from jobs.learning.search import cache, remote_fits, selector
from jobs.learning.search.grid_search import FailedTrial, RemoteDataset, Trial, run_grid_search
from jobs.learning.search.grids import build_candidates
from jobs.learning.splits import RowLabels, assign_folds, make_cv_splits
from jobs.schema.targets import MELANOMA
from jobs.settings.training import MODEL_NAMES, TrainSettings
from tests.jobs.learning.synthetic_tables import make_synthetic_store

X = np.zeros((10, 1), np.float32)
Y = np.arange(10) % 2
GROUPS = np.arange(10)
LABELS = RowLabels(Y, GROUPS, np.zeros(10, int), 2)
SPLITS = make_cv_splits(assign_folds(Y, GROUPS, 2, 0))
CANDIDATES = build_candidates(
    ["fractal.a"], TrainSettings(models=["stack"], grids={"stack": {"alpha": [0.08, 0.3]}})
)


@pytest.fixture
def synthetic_store(tmp_path):
    return make_synthetic_store(tmp_path / "store")


def test_grid_search_matches_scikit_learn(worker_monitor, synthetic_store):
    x = synthetic_store.x
    y = synthetic_store.rows["label"].to_numpy(int)
    groups = np.arange(200) // 2
    splits = make_cv_splits(assign_folds(y, groups, 3, 0))
    grid = {"C": [0.3, 3], "gamma": [0.001, 0.01]}
    settings = TrainSettings(
        models="svm_rbf", grids={"svm_rbf": grid | {"gamma_factor": 1, "select": "all", "tol": 1e-7}}
    )
    candidates = build_candidates(synthetic_store.read_table().columns, settings)["svm_rbf"]
    dataset = RemoteDataset(worker_monitor.client.scatter(x), RowLabels(y, groups, 0 * y, 2))
    trials = run_grid_search(worker_monitor, dataset, splits, candidates)

    class ArrayScaler(FeatureScaler):
        def fit_transform(self, x, y):
            return super().fit_transform(x).x

    reference = GridSearchCV(
        Pipeline([("scale", ArrayScaler()), ("svc", SVC(class_weight="balanced", tol=1e-7))]),
        {f"svc__{name}": values for name, values in grid.items()},
        scoring="roc_auc",
        cv=[(split.train_rows, split.test_rows) for split in splits],
        refit=False,
    )
    expected = reference.fit(x, y).cv_results_
    for fold, split in enumerate(splits):
        expected_aucs = pytest.approx(expected[f"split{fold}_test_score"], abs=1e-6)
        assert [trial.fold_aucs[fold] for trial in trials] == expected_aucs
        assert [
            roc_auc_score(y[split.test_rows], trial.fold_scores[fold]) for trial in trials
        ] == expected_aucs


def test_search_times_out_without_workers(tmp_path):
    cluster = LocalCluster(
        n_workers=0, dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        monitor = WorkerMonitor(client, timeout_seconds=0.1)
        pending_dataset = RemoteDataset(client.submit(np.copy, X), LABELS)
        with pytest.raises(ClusterError, match=r"cluster\.wait_seconds=0\.1"):
            run_grid_search(monitor, pending_dataset, SPLITS, CANDIDATES["stack"])
        model_selector = selector.ModelSelector(monitor, X, LABELS, MELANOMA, TrainSettings(), tmp_path)
        with pytest.raises(ClusterError, match=r"cluster\.wait_seconds=0\.1"):
            model_selector.select_classifier(np.arange(10), CANDIDATES)


def test_matrix_is_sent_to_workers_once(train_synthetic, worker_monitor, monkeypatch, tmp_path):
    store = make_synthetic_store(tmp_path / "store", 600)
    client = worker_monitor.client
    original_scatter = client.scatter
    original_get = client.get
    scattered_shapes = []
    graphs = []

    def record_scatter(x, **options):
        scattered_shapes.append(x.shape)
        return original_scatter(x, **options)

    def record_graph(graph, keys, **options):
        graphs.append(graph)
        return original_get(graph, keys, **options)

    monkeypatch.setattr(client, "scatter", record_scatter)
    monkeypatch.setattr(client, "get", record_graph)
    train_synthetic(store, overrides={"train.protocol": "nested", "train.folds": 2})
    assert scattered_shapes == [store.x.shape]
    assert len(graphs) == 3
    assert not any(
        isinstance(task, np.ndarray) and task.ndim == 2 for graph in graphs for task in graph.values()
    )


def test_failed_candidate_reports_its_error_and_search_continues(train_synthetic, synthetic_store, tmp_path):
    result = train_synthetic(
        synthetic_store, overrides={"train.grids.logistic": {"C": [-1, 0.1], "select": "all"}}
    )
    (failure,) = result["failed_candidates"]
    assert "'C' parameter of LogisticRegression" in failure["error"]
    assert result["model"]["parameters"]["C"] == 0.1
    assert any(failure["error"] in warning for warning in result["warnings"])
    assert pd.read_csv(tmp_path / "out" / "search.csv")["error"].notna().tolist() == [True, False]
    with pytest.raises(ModelError, match=r"No candidate could be fitted.*unknown_option"):
        train_synthetic(
            synthetic_store,
            overrides={"train.grids.logistic": {"C": 1, "select": "all", "unknown_option": 1}},
        )


def test_cache_resumes_interrupted_search_until_data_changes(
    train_synthetic, synthetic_store, monkeypatch, tmp_path
):
    searched_models = []

    def interrupt_second_search(monitor, dataset, splits, candidates):
        searched_models.append(candidates[-1].model_name)
        if len(searched_models) == 2:
            raise KeyboardInterrupt
        return run_grid_search(monitor, dataset, splits, candidates)

    monkeypatch.setattr(remote_fits, "run_grid_search", interrupt_second_search)
    with pytest.raises(KeyboardInterrupt):
        train_synthetic(synthetic_store, models="logistic,knn")
    assert not list((tmp_path / "out").glob("[!.]*"))
    resumed = train_synthetic(synthetic_store, models="logistic,knn")
    # Three rounds, of which the second is repeated.
    assert searched_models == ["knn"] * 4
    synthetic_store.x[:, -1] += synthetic_store.x[:, 0]
    assert train_synthetic(synthetic_store, models="logistic")["cv"] != resumed["cv"]
    assert searched_models[4:] == ["logistic"]


def test_cache_retries_only_failed_candidates(tmp_path):
    candidates = CANDIDATES["stack"]
    requested_alphas = []

    def compute_trials(requested):
        requested_alphas.append([candidate.parameters["alpha"] for candidate in requested])
        trials = [
            Trial(candidate, [alpha, alpha], [np.zeros(len(split.test_rows)) + alpha for split in SPLITS])
            for candidate, alpha in zip(requested, requested_alphas[-1], strict=True)
        ]
        if len(requested_alphas) == 1:
            trials[0] = FailedTrial(requested[0], "MemoryError")
        return trials

    for _ in range(3):
        search_cache = cache.SearchCache(tmp_path, X, LABELS)
        trials = search_cache.get_or_compute(np.arange(10), SPLITS, candidates, compute_trials)
    assert requested_alphas == [[0.08, 0.3], [0.08]]
    assert [trial.auc for trial in trials] == [trial.fold_scores[1][0] for trial in trials] == [0.08, 0.3]


def test_source_hash_covers_subpackages(tmp_path):
    (tmp_path / "estimators").mkdir()
    original_hash = cache.hash_source_files(tmp_path)
    (tmp_path / "estimators" / "stack.py").write_text("ALPHA = 1")
    assert cache.hash_source_files(tmp_path) != original_hash
    assert (cache._LEARNING_PACKAGE_DIRECTORY / "estimators" / "stack.py").is_file()


def test_search_is_retried_after_data_loss(train_synthetic, synthetic_store, monkeypatch):
    searched_models = []

    def cancel_dataset(monitor, dataset, splits, candidates):
        searched_models.append(sorted({candidate.model_name for candidate in candidates}))
        if len(searched_models) == 4 or "knn" in searched_models[-1]:
            monitor.client.cancel(dataset.x)
        return run_grid_search(monitor, dataset, splits, candidates)

    monkeypatch.setattr(remote_fits, "run_grid_search", cancel_dataset)
    columns = synthetic_store.read_table().columns
    synthetic_store.x[:, [column.startswith("abruptness.") for column in columns]] = np.nan
    result = train_synthetic(synthetic_store, models="logistic,knn")
    assert (
        searched_models == [["knn", "logistic"]] * 3 + [["logistic"]] * 2 + [["knn"]] * 3 + [["logistic"]] * 2
    )
    assert "Workers died" in result["failed_candidates"][0]["error"]
    assert result["families"]["abruptness"] == {"auc_alone": 0.5, "auc_lost_when_shuffled": 0}


def test_every_default_candidate_fits_small_store(train_synthetic, tmp_path):
    overrides = {"train.models": "all", "train.grids.logistic": {}, "train.folds": 2}
    result = train_synthetic(make_synthetic_store(tmp_path / "store", 60, signal=2.5), overrides=overrides)
    assert not result["failed_candidates"]
    assert {entry["name"] for entry in result["leaderboard"] if entry["auc"] > 0.7} == set(MODEL_NAMES)
