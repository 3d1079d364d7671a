"""The only import of ONNX Runtime, which must have its telemetry disabled before it loads."""

import os
from pathlib import Path
from typing import Any

from features.errors import Unavailable

_ERROR_LOG_SEVERITY = 3


def create_session(model: bytes | Path) -> Any:
    """Return an ``onnxruntime.InferenceSession`` that runs a serialized model or a file on one CPU thread."""
    # Otherwise importing the library creates a device identifier and uploads usage events.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise Unavailable(
            "The embedding needs ONNX Runtime. Run `pip install onnxruntime`, "
            "or use Python 3.14 or earlier if it has no wheel for your version."
        ) from error

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # Workers already use every core, and the rounding of sums depends on the thread count.
    options.intra_op_num_threads = 1
    options.log_severity_level = _ERROR_LOG_SEVERITY
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
