"""Models of sentence-transformers, checked against that library."""

import json
import re
import shutil

import pytest
import torch
import transformers
from harness import assert_close
from pretrained_models import by_name, error_of, padded, save_tokenizer, saved, without
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import ascir
from ascir.checkpoints.sentence_modules import read_sentence_model
from ascir.checkpoints.sources import Source

TEXTS = ["w5 w6 w7 w8", "w9", "w4 " * 40]


def save_embedder(folder, family, *after, seed=0, **options):
    saved(folder / "plain", family, transformers.AutoModel, num_hidden_layers=1)
    save_tokenizer(folder / "plain", pad_token="w0")
    transformer = modules.Transformer(str(folder / "plain" / "model"), max_seq_length=12)
    model = SentenceTransformer(modules=[transformer, *after], local_files_only=True, **options)
    torch.manual_seed(seed)
    for parameter in torch.nn.ModuleList(after).parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    model.save(str(folder / "model"), create_model_card=False)
    return model.eval()


def every_module():
    pooling = modules.Pooling(64, modules.Pooling.POOLING_MODES, include_prompt=False)
    dense = modules.Dense(6 * 64, 24, use_residual=True)
    return pooling, dense, modules.Dropout(), modules.LayerNorm(24), modules.Normalize()


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    options = {"prompts": {"query": "w3 w3 "}, "similarity_fn_name": "dot"}
    return save_embedder(folder, "Bert", *every_module(), **options), by_name(folder), folder


@torch.no_grad()
def test_the_embedding_comes_beside_the_hidden_states(embedder):
    model, program, _ = embedder
    tokens, mask = padded(9, 8)
    mask[2:, -2:] = 0
    expected = model({"input_ids": tokens, "attention_mask": mask})
    found = program(tokens, mask)
    assert list(found) == ["last_hidden_state", "pooler_output", "sentence_embedding"]
    assert_close(found.last_hidden_state, expected["token_embeddings"])
    assert_close(found["sentence_embedding"], expected["sentence_embedding"])


def test_under_sentence_transformer_the_folders_settings_hold(embedder):
    model, program, _ = embedder
    ours = program.as_sentence_transformer()
    assert (ours.similarity_fn_name, ours.get_embedding_dimension()) == ("dot", 24)
    assert sum(x.numel() for x in ours.parameters()) == 0
    for method in ("encode", "encode_query"):
        assert_close(*(getattr(x, method)(TEXTS, convert_to_tensor=True) for x in (ours, model)))
    with pytest.raises(ascir.AscirError, match="takes a BertForSequenceClassification"):
        program.as_cross_encoder()


def test_a_checkpoint_brings_its_own_dense_layer_but_no_other_pooling(embedder, tmp_path):
    program = ascir.load(embedder[2] / "artifact")
    tuned = save_embedder(tmp_path, "Bert", *every_module(), seed=1)
    program.load_checkpoint(tmp_path / "model")
    ours = program.as_sentence_transformer()
    assert_close(*(x.encode(TEXTS, convert_to_tensor=True) for x in (ours, tuned)))
    save_embedder(tmp_path / "other", "Bert", modules.Pooling(64))
    with pytest.raises(ascir.AscirError, match=r"modules\.json of .* is not the program's"):
        program.load_checkpoint(tmp_path / "other" / "model")


def test_a_folder_that_names_a_language_model_still_embeds(tmp_path):
    model = save_embedder(tmp_path, "Qwen3", modules.Pooling(64, "lasttoken"))
    config = tmp_path / "model" / "config.json"
    config.write_text(config.read_text().replace("Qwen3Model", "Qwen3ForCausalLM"))
    ours = by_name(tmp_path).as_sentence_transformer()
    assert_close(*(x.encode(TEXTS, convert_to_tensor=True) for x in (ours, model)))


def test_berts_own_pooler_may_be_missing(embedder, tmp_path):
    shutil.copytree(embedder[2] / "model", tmp_path / "model")
    without(tmp_path, "pooler.dense.weight", "pooler.dense.bias")
    ours = by_name(tmp_path).as_sentence_transformer()
    assert_close(*(x.encode(TEXTS, convert_to_tensor=True) for x in (ours, embedder[0])))


def test_the_older_spelling_of_pooling_keeps_its_order(embedder, tmp_path):
    shutil.copytree(embedder[2] / "model", tmp_path, dirs_exist_ok=True)
    flags = {"mean_tokens": True, "max_tokens": False, "cls_token": True}
    settings = {f"pooling_mode_{name}": x for name, x in flags.items()}
    (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps(settings))
    assert read_sentence_model(Source(str(tmp_path))).head.pooling.modes == ("cls", "mean")


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("modules.json", (".Dropout", ".CNN"), "has a CNN as module 3 .* --no-pooling"),
        ("modules.json", ('"sentence_transformers.', '"own.'), "has a 'own.*Transformer'"),
        ("modules.json", ('"1_Pooling"', '"../x"'), "a folder outside the model's"),
        ("modules.json", ('"1_Pooling"', '"lost"'), "lost has no config.json"),
        ("modules.json", ('"path"', '"folder"'), "modules.json is damaged"),
        ("1_Pooling/config.json", ('"max"', '"maxx"'), "pooling_mode 'maxx'; did you mean"),
        ("1_Pooling/config.json", ("{", '{"new": 1,'), "sets new to 1"),
        ("2_Dense/config.json", ("torch.nn", "os"), "not in torch.nn"),
        ("2_Dense/config.json", (": 24", ": 25"), "does not fit its config.json"),
        ("2_Dense/config.json", ("sentence_emb", "token_emb"), "sets module_input_name"),
        ("sentence_bert_config.json", ("last_hidden", "other"), "pools no last_hidden_state"),
    ],
)
def test_what_is_not_implemented_is_named(embedder, tmp_path, capsys, name, edit, message):
    shutil.copytree(embedder[2] / "model", tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(*edit))
    assert re.search(message, error_of(capsys, tmp_path))


def test_without_pooling_it_is_the_transformer_alone(embedder, tmp_path):
    shutil.copytree(embedder[2] / "model", tmp_path / "model")
    program = by_name(tmp_path, "--no-pooling")
    assert "sentence_embedding" not in program(*padded(2, 5))
    with pytest.raises(ascir.AscirError, match="has no pooling"):
        program.as_sentence_transformer()


def test_under_cross_encoder_the_folders_activation_and_length_hold(tmp_path):
    kind, plain = transformers.AutoModelForSequenceClassification, tmp_path / "plain"
    saved(plain, "Bert", kind, num_hidden_layers=1, num_labels=1)
    save_tokenizer(plain, pad_token="w0")
    options = {"activation_fn": torch.nn.Tanh(), "max_length": 9, "local_files_only": True}
    model = CrossEncoder(str(plain / "model"), **options)
    model.save(str(tmp_path / "model"), create_model_card=False)
    ours, pairs = by_name(tmp_path).as_cross_encoder(), [("w3", text) for text in TEXTS]
    assert_close(*(x.predict(pairs, convert_to_tensor=True) for x in (ours, model)))
