"""A model that is compiled by name is planned for sizes that follow from its limits."""

import pytest
from pretrained_models import by_name, saved


@pytest.mark.slow
@pytest.mark.parametrize("batch", [2, 5])  # Export does not name a size that is at most 2.
def test_a_step_is_planned_for_a_full_batch_and_a_prompt_for_one_sequence(tmp_path, batch):
    saved(tmp_path, "Llama", num_hidden_layers=1)
    flags = "--target", "ascend910b", "--max-batch", str(batch), "--max-length", "48"
    program = by_name(tmp_path, *flags)
    prompt, step = (dict(program[x].report.estimate.sizes) for x in ("prefill", "decode"))
    assert set(prompt.values()) == {1, 12}
    assert set(step.values()) == {batch}
