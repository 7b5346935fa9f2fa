"""An encoder's artifact takes what its own tokenizer or processor makes."""

import json

import numpy
import pytest
import torch
import transformers
from harness import assert_close
from pretrained_models import SMALL, by_name, error_of, padded, save_tokenizer, saved, without

import ascir
from ascir.runtime import saving
from ascir.torch_internals import pytree

VISION = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def save(folder, model, *processors):
    for part in (model, *processors):
        part.save_pretrained(folder / "model")
    return model.eval()


def photos(*sizes):
    generator = numpy.random.default_rng(0)
    return [generator.integers(0, 256, (*size, 3), dtype=numpy.uint8) for size in sizes]


def assert_same(program, model, inputs):
    found = program(**inputs)
    for name, expected in model(**inputs).items():
        if isinstance(expected, torch.Tensor):
            assert_close(found[name], expected)


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("roberta"), transformers.AutoModelForTokenClassification
    model = saved(folder, "Roberta", kind, num_hidden_layers=1)
    save_tokenizer(folder)
    return model, by_name(folder), folder


def test_text_comes_in_any_batch_and_any_kind_of_integer(roberta):
    model, program, _ = roberta
    for shape in ((33, 63), (1, 1)):
        tokens, mask = padded(*shape)
        assert_close(program(tokens.int(), mask.bool()).logits, model(tokens, mask).logits)
        assert_close(program(tokens, position_ids=None).logits, model(tokens).logits)


def test_switches_that_ask_for_nothing_more_are_taken(roberta):
    given = {"input_ids": padded(2, 5)[0], "return_dict": True, "output_hidden_states": False}
    assert_same(roberta[1], roberta[0], given)


def test_its_sources_are_read_without_transformers(roberta, monkeypatch):
    monkeypatch.setattr(pytree, "SUPPORTED_NODES", {})
    sources, machine = saving.read_sources(roberta[2] / "artifact")
    assert sources == [roberta[1].source] and machine.name == "cpu"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": torch.ones(1, 64).long()}, "takes at most 63; the model has no more"),
        ({"input_ids": [[5, 6]]}, 'not list; .* return_tensors="pt"'),
        ({"input_ids": torch.ones(1, 4)}, "has dtype torch.float32"),
        ({"input_ids": torch.ones(1, 4).bool()}, "has dtype torch.bool"),
        ({"input_ids": torch.ones(4).long()}, "expected rank 2"),
        ({"input_ids": torch.ones(1, 4).long(), "labels": 1}, "'labels' is unexpected"),
        ({"input_ids": torch.ones(1, 4).long(), "return_dict": False}, "'return_dict' is unexp"),
        ({}, "'input_ids' is missing"),
    ],
)
def test_bad_inputs_are_named(roberta, inputs, message):
    with pytest.raises(ascir.AscirError, match=message):
        roberta[1](**inputs)


def test_a_limit_names_its_flag_and_an_unread_input_is_taken(tmp_path):
    model = saved(tmp_path, "DistilBert", transformers.AutoModel, num_hidden_layers=1)
    program = by_name(tmp_path, "--max-batch", "3", "--max-length", "9")
    tokens, _ = padded(3, 9)
    assert_same(program, model, {"input_ids": tokens, "token_type_ids": tokens * 0})
    for shape, flag in (((4, 9), "--max-batch"), ((3, 10), "--max-length")):
        with pytest.raises(ascir.AscirError, match=f"a larger {flag}"):
            program(*padded(*shape))


def test_an_artifact_that_kept_its_defaults_in_its_signature_still_fills_them(roberta, tmp_path):
    model, program, _ = roberta
    program.save(tmp_path)
    manifest = json.loads((path := tmp_path / "manifest.json").read_text())
    del manifest["encoding"], manifest["sha256"]
    manifest["signature"]["defaults"] = [["attention_mask", 1], ["token_type_ids", 0]]
    path.write_text(json.dumps(manifest | {"sha256": saving._digest_of_json(manifest)}))
    assert_same(ascir.load(tmp_path), model, {"input_ids": padded(2, 5)[0]})


def test_the_processor_gives_the_size_of_an_image_and_travels(tmp_path):
    model = transformers.Dinov2Model(transformers.Dinov2Config(image_size=80, **VISION))
    save(tmp_path, model, transformers.BitImageProcessorPil(size=40, crop_size=32))
    by_name(tmp_path).save(tmp_path / "copy")
    program = ascir.load(tmp_path / "copy")
    inputs = program.load_processor()(photos(*[(50, 70)] * 9), return_tensors="pt")
    assert_same(program, model, inputs)
    with pytest.raises(ascir.AscirError, match=r"takes only 32; .* --image-size"):
        program(torch.zeros(1, 3, 80, 80))


def test_the_flag_changes_the_size_and_pixels_take_the_programs_dtype(tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(image_size=32, **VISION))
    model = save(tmp_path, model, transformers.ViTImageProcessorPil(size=32)).half()
    program = by_name(tmp_path, "--image-size", "24x40", "--dtype", "fp16")
    expected = model(pixels := torch.randn(1, 3, 24, 40), interpolate_pos_encoding=True)
    assert_close(program(pixels).last_hidden_state, expected.last_hidden_state)


@pytest.mark.slow
def test_a_processor_that_keeps_the_aspect_ratio_leaves_the_sides_free(tmp_path):
    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "out_features": ["stage1"]}
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(**sizes), d_model=32, num_queries=3, **layers
    )
    processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 32, "longest_edge": 64})
    model = save(tmp_path, transformers.DetrForObjectDetection(config), processor)
    program = by_name(tmp_path)
    assert_same(program, model, processor(photos((40, 70), (60, 45), (9, 9)), return_tensors="pt"))
    assert_same(program, model, {"pixel_values": torch.randn(1, 3, 33, 33)})


@pytest.mark.slow
def test_a_model_that_fixes_a_size_which_its_processor_frees_needs_the_flag(tmp_path, capsys):
    stages = {"out_indices": [1], "reshape_hidden_states": False}
    widths = {"reassemble_hidden_size": 32, "neck_hidden_sizes": [8], "fusion_hidden_size": 8}
    backbone = transformers.Dinov2Config(image_size=32, **VISION, **stages)
    config = transformers.DepthAnythingConfig(backbone_config=backbone, patch_size=8, **widths)
    config.reassemble_factors = [1]
    processor = transformers.DPTImageProcessorPil(
        size=32, keep_aspect_ratio=True, ensure_multiple_of=8
    )
    save(tmp_path, transformers.DepthAnythingForDepthEstimation(config), processor)
    assert "so give --image-size" in error_of(capsys, tmp_path / "model")


@pytest.mark.slow
def test_an_encoder_decoder_that_only_classifies_is_an_encoder(tmp_path):
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = saved(tmp_path, "Bart", transformers.AutoModelForSequenceClassification, **layers)
    tokens = torch.tensor([[1, 5, 2, 2, 6, 2]])
    assert_same(by_name(tmp_path), model, {"input_ids": tokens})


def test_texts_and_images_have_batches_of_their_own(tmp_path):
    text, vision = SMALL | {"num_hidden_layers": 1}, {"image_size": 16, **VISION}
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision))
    save(tmp_path, model, transformers.CLIPImageProcessorPil(size=16, crop_size=16))
    inputs = {"input_ids": padded(3, 5)[0], "pixel_values": torch.randn(1, 3, 16, 16)}
    assert_same(by_name(tmp_path), model, inputs)


def test_sound_has_any_length_and_needs_no_weight_that_only_training_reads(tmp_path, capsys):
    convolutions = {"conv_dim": (8, 8), "conv_kernel": (10, 4), "conv_stride": (8, 4)}
    config = transformers.Wav2Vec2Config(**SMALL | convolutions | {"num_hidden_layers": 1})
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    model = save(tmp_path, transformers.Wav2Vec2ForCTC(config), extractor)
    without(tmp_path, "wav2vec2.masked_spec_embed")
    program, clips = by_name(tmp_path), [torch.randn(n).numpy() for n in (901, 300, 555)]
    options = {"sampling_rate": 16000, "padding": True, "return_tensors": "pt"}
    assert_same(program, model, extractor(clips, **options))
    assert_same(program, model, {"input_values": torch.randn(1, 20_001)})
    program.load_checkpoint(tmp_path / "model")

    short = by_name(tmp_path, "--max-length", "4000", "--max-batch", "1")
    assert_same(short, model, {"input_values": torch.randn(1, 4000)})
    with pytest.raises(ascir.AscirError, match="at most 4000; compile with a larger --max-length"):
        short(torch.randn(1, 4001))

    without(tmp_path, "lm_head.bias")
    assert "such as 'lm_head.bias'" in error_of(capsys, tmp_path / "model")


def test_a_pipeline_gives_transformers_results_and_holds_no_weights(roberta):
    _, program, folder = roberta
    ours = program.as_pipeline("token-classification")
    theirs = transformers.pipeline("token-classification", str(folder / "model"))
    found, expected = ours("w5 w6 w7"), theirs("w5 w6 w7")
    assert found == [x | {"score": pytest.approx(x["score"], 1e-4)} for x in expected]
    assert sum(x.numel() for x in ours.model.state_dict().values()) == 0
    with pytest.raises(ascir.AscirError, match=r"compile it again for cpu and torch\.float16"):
        ours.model.half()
    with pytest.raises(ascir.AscirError, match="takes a RobertaModel, and the program is a"):
        program.as_pipeline("feature-extraction")


@pytest.mark.parametrize(
    ("family", "settings", "flags", "message"),
    [
        ("Bert", {}, ("--max-length", "65"), "has 64 positions"),
        ("Bert", {}, ("--image-size", "8"), "takes no images"),
        ("Bert", {"hidden_act": "GELU"}, (), "gives hidden_act the unknown value"),
        ("Bert", {"quantization_config": {"quant_method": "new"}}, (), "quant_method 'new'"),
        ("ResNet", {}, (), "give --image-size"),
        ("PatchTST", {}, (), "the shape of its past_values is not known"),
    ],
)
def test_a_refusal_needs_no_weights(tmp_path, capsys, family, settings, flags, message):
    config = getattr(transformers, f"{family}Config")(**SMALL).to_dict() | settings
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert message in error_of(capsys, tmp_path, *flags)
