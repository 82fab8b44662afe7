"""The tiny embedding model, and what sentence-transformers makes of it."""

import json

import numpy as np

from tests.support.server import MODELS

EMBEDDER = MODELS.parent / "embedder"
EXPECTED = json.loads((EMBEDDER / "expected.json").read_text())
TEXTS = EXPECTED["texts"]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def assert_near(got, expected, tolerance=2e-3):
    """The error is relative to each vector's length. The default allows for an f16 KV cache."""
    got, expected = np.array(got), np.array(expected)
    assert got.shape == expected.shape
    errors = np.linalg.norm(got - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    print(f"largest relative error: {errors.max():.1e}")
    assert errors.max() < tolerance


def vectors(server, texts=TEXTS, **options):
    data = server.call("/v1/embeddings", input=texts, **options)["data"]
    assert [entry["index"] for entry in data] == list(range(len(data)))
    return np.array([entry["embedding"] for entry in data], np.float32)
