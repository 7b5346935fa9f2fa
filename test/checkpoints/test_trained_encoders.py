"""Trained encoders from the Hugging Face hub, checked against their libraries."""

import numpy
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

import ascir
from ascir.tools.cli import main

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
VISION, SPEECH = "facebook/dinov2-small", "facebook/wav2vec2-base-960h"
TEXTS = ["A cat sat on the mat.", "Compilers turn one language into another. " * 90, "Rain."] * 4
RANDOM = numpy.random.default_rng(0)


def by_name(name, folder):
    assert main(["compile", "--from-pretrained", name, "-o", str(folder)]) == 0
    return ascir.load(folder)


@pytest.mark.parametrize("name", [EMBEDDER, "sentence-transformers/all-mpnet-base-v2"])
def test_embeddings_are_those_of_sentence_transformers(name, tmp_path):
    ours, theirs = by_name(name, tmp_path).as_sentence_transformer(), SentenceTransformer(name)
    torch.testing.assert_close(ours.encode(TEXTS), theirs.encode(TEXTS))


def test_scores_are_those_of_the_cross_encoder(tmp_path):
    ours, pairs = by_name(RERANKER, tmp_path).as_cross_encoder(), [("Who sat?", x) for x in TEXTS]
    torch.testing.assert_close(ours.predict(pairs), CrossEncoder(RERANKER).predict(pairs))


@pytest.mark.parametrize(
    ("name", "given", "options"),
    [
        (VISION, [RANDOM.integers(0, 256, (300, 500, 3), dtype=numpy.uint8)], {}),
        (SPEECH, [RANDOM.normal(size=n) for n in (9000, 20001)], {"padding": True}),
    ],
)
@torch.no_grad()
def test_an_artifact_takes_what_its_processor_makes(name, given, options, tmp_path):
    program = by_name(name, tmp_path)
    inputs = program.load_processor()(given, return_tensors="pt", **options)
    model = getattr(transformers, program.load_config().architectures[0]).from_pretrained(name)
    found, expected = program(**inputs)[0], model(**inputs)[0]
    assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("name", [EMBEDDER, RERANKER, VISION, SPEECH])
def test_it_passes_verify_in_simulation(name):
    assert main(["verify", "--from-pretrained", name, "--target", "ascend910b", "--simulate"]) == 0
