"""A peft adapter is merged into its base, and gives what peft gives without merging."""

import json
import re
import shutil

import peft
import pytest
import torch
import transformers
from harness import assert_close
from pretrained_models import by_name, compiled, error_of, greedy, padded, save_tokenizer, saved

import ascir
from ascir.checkpoints.pretrained import Pretrained
from ascir.checkpoints.sources import Source

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def save_adapter(folder, model, config):
    adapted = peft.get_peft_model(model, config).eval()
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) * 0.1
    adapted.save_pretrained(folder / "model")
    return adapted.requires_grad_(False)


def llama(folder, **options):
    saved(folder / "base", "Llama", num_hidden_layers=1, **options)
    return transformers.AutoModelForCausalLM.from_pretrained(folder / "base" / "model")


@pytest.fixture(scope="module")
def lora(tmp_path_factory):
    model = llama(folder := tmp_path_factory.mktemp("lora"))
    save_tokenizer(folder / "base")
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "down_proj"])
    return save_adapter(folder, model, config), folder


def test_a_lora_generates_pefts_tokens_with_its_bases_tokenizer(lora):
    (model, folder), prompt = lora, padded(2, 6)
    program, expected = compiled(folder), greedy(model.base_model, *prompt, max_new_tokens=8)
    assert torch.equal(program.generate(*prompt, max_new_tokens=8), expected)
    assert "lora" not in "".join(program.state_dict())
    assert program.load_tokenizer()("w5")["input_ids"] == [5]
    with pytest.raises(ascir.AscirError, match="holds an adapter; merge it with"):
        program.load_checkpoint(folder / "model")


@pytest.mark.parametrize(
    ("config", "tokens"),
    [
        (peft.LoraConfig(target_modules=["v_proj"], use_dora=True, use_rslora=True), 97),
        (peft.LoraConfig(target_modules=["lm_head"]), 97),
        (peft.LoraConfig(target_modules=["embed_tokens"]), 100),
        (peft.LoraConfig(target_modules=["v_proj"], modules_to_save=["embed_tokens"]), 100),
        (peft.LoraConfig(target_modules=["v_proj"], trainable_token_indices=[5, 6]), 97),
        (peft.IA3Config(), 97),
    ],
)
def test_merging_keeps_the_logits_also_with_tied_or_added_embeddings(tmp_path, config, tokens):
    (model := llama(tmp_path, tie_word_embeddings=True)).resize_token_embeddings(tokens)
    adapted, ids = save_adapter(tmp_path, model, config), torch.arange(tokens - 50, tokens)[None]
    merged, ids[0, 3] = Pretrained(Source(str(tmp_path / "model"))).load()[0], 5
    assert_close(merged(ids).logits, adapted(ids).logits)


def test_a_classifier_comes_from_the_adapter_with_its_count_of_labels(tmp_path):
    saved(tmp_path / "base", "DistilBert", transformers.AutoModelForMaskedLM, num_hidden_layers=1)
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(tmp_path / "base" / "model", num_labels=5)
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["q_lin"])
    adapted, inputs = save_adapter(tmp_path, model, config), padded(3, 7)
    program = by_name(tmp_path)
    assert_close(program(*inputs).logits, adapted(*inputs).logits)
    assert program.load_config().num_labels == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_model_name_or_path": None}, "names no base; set base_model_name_or_path"),
        ({"base_model_name_or_path": "/no/such/base"}, "cannot find the base .* set base_model"),
        ({"peft_type": "lora"}, "unknown peft_type 'lora'; did you mean 'LORA'"),
        ({"alora_invocation_tokens": [5]}, "sets alora_invocation_tokens, so it cannot be merged"),
        ({"use_magic": True}, "sets 'use_magic', which this release of peft lacks"),
        ({"target_modules": ["q_proj"]}, "has no place: .*down_proj"),
        ({"target_modules": ["q_proj", "k_proj", "down_proj"]}, "lacks 2 weights, .*k_proj"),
        ({"r": "8"}, "has a bad r, '8'"),
        ({"r": 3}, "(?s)cannot merge .*size mismatch"),
    ],
)
def test_an_adapter_that_cannot_be_merged_says_why(lora, tmp_path, capsys, settings, message):
    shutil.copytree(lora[1] / "model", tmp_path, dirs_exist_ok=True)
    path = tmp_path / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    assert re.search(message, error_of(capsys, tmp_path))


def test_a_learned_prompt_is_refused_by_its_type(tmp_path, capsys):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    save_adapter(tmp_path, llama(tmp_path), config)
    assert "of type PROMPT_TUNING" in error_of(capsys, tmp_path / "model")
