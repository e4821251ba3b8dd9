"""Runs an ONNX map from one float32 matrix to another. It needs no torch."""

import os

import numpy as np

# ONNX Runtime otherwise stores a device id and uploads events. It reads this when it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

INPUT, OUTPUT = "vectors", "filtered"
_ROWS_PER_PASS = 1 << 14


class OnnxMap:
    def __init__(self, serialised: bytes) -> None:
        self.serialised = serialised
        self._session = onnxruntime.InferenceSession(serialised, providers=["CPUExecutionProvider"])

    @property
    def width(self) -> int:
        """The width of the input vectors."""
        return self._session.get_inputs()[0].shape[1]

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        parts = np.split(vectors, range(_ROWS_PER_PASS, len(vectors), _ROWS_PER_PASS))
        inputs = (np.ascontiguousarray(part, dtype=np.float32) for part in parts)
        return np.concatenate([self._session.run([OUTPUT], {INPUT: part})[0] for part in inputs])
