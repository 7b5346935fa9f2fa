"""An image-text model by name takes its processor's outputs, or refuses images with the reason."""

import copy
import json

import pytest
import torch
import transformers
from harness import assert_close
from pretrained_models import SMALL, compiled, padded

import ascir
from ascir.tools.cli import main
from benchmarks.workloads.compressed import write_with_compressed_tensors

IMAGE, VIDEO, START, END = 93, 94, 95, 96


def saved(folder, config):
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(folder / "model")
    return model


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    rope = {"rope_type": "default", "rope_theta": 1e3, "mrope_section": [4, 2, 2]}
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    vision |= {"patch_size": 4, "out_hidden_size": 64, "num_position_embeddings": 16}
    config = transformers.Qwen3VLConfig(
        text_config=SMALL | {"head_dim": 16, "rope_parameters": rope},
        vision_config=vision | {"deepstack_visual_indexes": [0, 1], "initializer_range": 0.2},
        image_token_id=IMAGE,
        video_token_id=VIDEO,
        vision_start_token_id=START,
        vision_end_token_id=END,
    )
    model = saved(folder := tmp_path_factory.mktemp("qwen"), config)
    return model, compiled(folder), folder


def processed(*prompts):
    """Return what the processor would for these prompts, of tokens and of grids of patches."""
    rows, grids = [[] for _ in prompts], {IMAGE: [], VIDEO: []}
    for row, prompt in zip(rows, prompts, strict=True):
        for part in prompt:
            if isinstance(part, int):
                row.append(part)
                continue
            frames, height, width = part
            grids[kind := IMAGE if frames == 1 else VIDEO].append(part)
            row += [START, *[kind] * (height * width // 4), END] * frames
    tokens = torch.tensor([[0] * (max(map(len, rows)) - len(row)) + row for row in rows])
    given = {"input_ids": tokens, "attention_mask": (tokens > 0).long()}
    given["mm_token_type_ids"] = (tokens == IMAGE) + 2 * (tokens == VIDEO)
    for kind, pixels, name in ((IMAGE, "", "image"), (VIDEO, "_videos", "video")):
        if grids[kind]:
            given[f"{name}_grid_thw"] = grid = torch.tensor(grids[kind])
            given[f"pixel_values{pixels}"] = torch.randn(int(grid.prod(1).sum()), 3 * 2 * 4 * 4)
    return given


def assert_same_scores(model, program, given):
    seen = []
    for generator in (model, program):
        hook = [lambda _, scores: seen.append(scores.clone()) or scores]
        tokens = generator.generate(
            **given, max_new_tokens=6, eos_token_id=None, logits_processor=hook
        )
        seen.append(tokens)
    assert_close(seen[7:], seen[:7])


@pytest.mark.parametrize(
    "prompts",
    [
        [[5, (1, 4, 8), 6]],
        [[(1, 2, 4), 7, (1, 4, 2), 8], [9, 10], [(1, 6, 4), 11]],
        [[(2, 2, 4), 5, (1, 2, 2)]],
        [[5, 6, 7], [8]],
    ],
    ids=["one image", "several, with padding", "a video", "only text"],
)
def test_it_gives_transformers_scores(qwen, prompts):
    assert_same_scores(*qwen[:2], processed(*prompts))


def test_the_vision_encoder_reads_the_programs_current_weights(qwen):
    model, program = map(copy.deepcopy, qwen[:2])
    program.generate(**(given := processed([5, (1, 4, 4), 6])), max_new_tokens=1)
    model.model.visual.merger.linear_fc2.weight.data.normal_()
    program.load_state_dict(model.state_dict())
    assert_same_scores(model, program, given)
    assert all(x.is_meta or not x.numel() for x in program._shell.parameters())


def test_images_that_do_not_fit_their_tokens_are_an_error(qwen):
    given = processed([5, (1, 4, 4), 6]) | {"pixel_values": torch.randn(8, 96)}
    with pytest.raises(ascir.AscirError, match="cannot take these images"):
        qwen[1].generate(**given, max_new_tokens=1)


@pytest.mark.slow
def test_each_entry_passes_verify_in_simulation(qwen, capsys):
    flags = ("--target", "ascend910b", "--simulate", "--json")
    assert main(["verify", "--from-pretrained", str(qwen[2] / "model"), *flags]) == 0
    entries = json.loads(capsys.readouterr().out)["entries"]
    assert list(entries) == ["prefill", "prefill_images", "decode"]


@pytest.mark.slow
def test_a_model_whose_images_attend_both_ways_takes_only_text(tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.Gemma3Config(
        text_config=SMALL | {"head_dim": 16, "num_hidden_layers": 1},
        vision_config=vision | {"num_hidden_layers": 1, "image_size": 16, "patch_size": 8},
        mm_tokens_per_image=4,
        image_token_index=IMAGE,
    )
    model, program, (tokens, mask) = saved(tmp_path, config), compiled(tmp_path), padded(2, 6)
    given = {"input_ids": tokens % IMAGE, "attention_mask": mask, "token_type_ids": 0 * mask}
    assert_same_scores(model, program, given)
    with pytest.raises(ascir.AscirError, match=r"cannot give this model images: .*attention_mask"):
        program.generate(**given, pixel_values=torch.randn(1, 3, 16, 16))


@pytest.mark.slow
@pytest.mark.parametrize("in_floats", [[], ["re:model.visual.*"]])
def test_a_quantised_model_takes_images(qwen, in_floats, tmp_path):
    weights = {"num_bits": 4, "strategy": "channel"}
    model, folder = copy.deepcopy(qwen[0]), tmp_path / "model"
    write_with_compressed_tensors(folder, model, weights, ignore=["lm_head", *in_floats])
    given = processed([5, (1, 4, 4), 7], [(1, 2, 4), 9])
    dequantized = transformers.CompressedTensorsConfig(run_compressed=False)
    theirs = type(model).from_pretrained(folder, quantization_config=dequantized)
    assert_same_scores(theirs, compiled(tmp_path), given)
