"""Embeddings of a model with real weights, against sentence-transformers in float32."""

import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.base.modules import Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling

from tests.support.embedder import TEXTS, assert_near, vectors
from tests.support.server import Server


@pytest.mark.parametrize(
    ("name", "mode"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "lasttoken"), ("openai-community/gpt2", "mean")],
)
def test_a_model_that_it_saved(tmp_path, name, mode):
    body = Transformer(name, model_kwargs={"dtype": torch.float32})
    body.tokenizer.pad_token = body.tokenizer.eos_token
    body.tokenizer.chat_template = None  # or it would wrap each text in a chat
    body.save(str(tmp_path / "body"))
    body = Transformer(str(tmp_path / "body"))
    pooling = Pooling(body.get_embedding_dimension(), mode)
    model = SentenceTransformer(modules=[body, pooling, Normalize()], device="cpu")
    model.save(str(tmp_path / "model"), create_model_card=False)
    with Server(tmp_path / "model", "--max-num-batched-tokens", 48) as server:
        assert_near(vectors(server), model.encode(TEXTS, batch_size=1), tolerance=5e-3)
