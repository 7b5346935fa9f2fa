"""A seeded slice of what `uses.py` does at length."""

import uses


def test_a_program_has_the_weights_that_eager_has():
    uses.done.clear()
    uses.run(uses.Weights, 15, seed=0)
    assert uses.done["call"] > 30 and len(uses.done) > 5, uses.done


def test_a_language_model_gives_transformers_tokens():
    uses.done.clear()
    uses.run(uses.Generation, 8, seed=0)
    assert uses.done["generate"] >= 8 and len(uses.done) > 4, uses.done
