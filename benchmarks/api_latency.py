"""Print the cost of each function of the Python API as JSON. `benchmarks.latency` runs this module.

    python -m benchmarks.api_latency IMAGE_DIRECTORY STORE MODEL

The first call includes the imports and the loading of kernels that no earlier row needed.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import dermascale

_BATCH_SIZE = 16


def measure_call(function: Callable[[], object]) -> dict[str, float]:
    start_wall_time = time.perf_counter()
    start_cpu_time = time.process_time()
    function()
    return {"wall_s": time.perf_counter() - start_wall_time, "cpu_s": time.process_time() - start_cpu_time}


def main() -> None:
    image_directory, store, model_directory = sys.argv[1:]
    paths = sorted(Path(image_directory).iterdir())[:_BATCH_SIZE]
    results: dict[str, dict[str, float]] = {}

    def measure_twice(name: str, function: Callable[[], object]) -> None:
        results[f"{name}, first call"] = measure_call(function)
        results[name] = measure_call(function)

    measure_twice("extract_features", lambda: dermascale.extract_features(paths[0]))
    measure_twice("superpixel_graph", lambda: dermascale.superpixel_graph(paths[0]))
    measure_twice("load_model", lambda: dermascale.load_model(model_directory))
    model = dermascale.load_model(model_directory)
    extractor = dermascale.FeatureExtractor().fit(paths)
    for name, method in (
        ("FeatureExtractor.transform", extractor.transform),
        ("predict_proba", model.predict_proba),
    ):
        for count in (1, len(paths)):
            measure_twice(f"{name} of {count}", lambda method=method, count=count: method(paths[:count]))
    measure_twice("read_dataframe", lambda: dermascale.read_dataframe(store))
    measure_twice("open_dataset", lambda: dermascale.open_dataset(store)["features"].values)
    measure_twice("read_images of 1", lambda: next(dermascale.read_images(store)))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
