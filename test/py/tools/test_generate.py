"""`generate` gives what transformers' does with the same folder, however it is called."""

import concurrent.futures
import copy
import io
import json

import pytest
import torch
import transformers
from harness import assert_close
from pretrained_models import compiled, greedy, padded, save_tokenizer, saved

import ascir
from ascir.tools.cli import main

PROMPT = torch.tensor([[11, 52, 7, 33, 80]])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return saved(folder := tmp_path_factory.mktemp("llama"), "Llama"), compiled(folder)


def tuned(llama, folder, **settings):
    model, program = map(copy.deepcopy, llama)
    model.generation_config.update(**settings)
    model.save_pretrained(folder)
    program.load_checkpoint(folder)
    return model, program


@pytest.mark.filterwarnings("ignore:Using the model-agnostic")
@pytest.mark.parametrize(
    "settings",
    [
        {"max_length": 12},
        {"repetition_penalty": 0.5},
        {"suppress_tokens": list(range(40)), "begin_suppress_tokens": list(range(40, 80))},
        {"eos_token_id": list(range(60)), "min_new_tokens": 4},
        {"forced_eos_token_id": 9, "no_repeat_ngram_size": 1, "max_new_tokens": 5},
        {"sequence_bias": [[[7], 3.0]], "bad_words_ids": [[7, 7]]},
        {"do_sample": True},
        {
            "do_sample": True,
            "temperature": 0.6,
            "top_k": 9,
            "top_p": 0.8,
            "repetition_penalty": 1.2,
        },
    ],
    ids=lambda settings: "-".join(settings),
)
def test_the_models_settings_are_applied_and_saved(llama, tmp_path, settings):
    (model, program), (tokens, mask) = tuned(llama, tmp_path, **settings), padded(2, 4)
    program.save(tmp_path / "artifact")
    results = []
    for generator in (model, ascir.load(tmp_path / "artifact")):
        torch.manual_seed(1)
        results.append(generator.generate(tokens, attention_mask=mask).tolist())
    assert results[0] == results[1]


def test_a_setting_that_is_not_implemented_is_refused_until_it_is_switched_off(llama, tmp_path):
    model, program = tuned(llama, tmp_path, num_beams=3)
    with pytest.raises(ascir.AscirError, match="generation_config has num_beams=3"):
        program.generate(PROMPT, max_new_tokens=4)
    given = {"max_new_tokens": 4, "num_beams": 1}
    assert torch.equal(program.generate(PROMPT, **given), model.generate(PROMPT, **given))
    with pytest.raises(ascir.AscirError, match="temprature=2; did you mean 'temperature'"):
        program.generate(PROMPT, temprature=2, **given)
    with pytest.raises(ascir.AscirError, match="eos_token_id must hold integers"):
        program.generate(PROMPT, eos_token_id=["2"], **given)


@pytest.mark.parametrize("end", [2, None])
def test_each_sequence_stops_at_a_string_or_a_criterion(llama, tmp_path, end):
    (model, program), (tokens, mask) = llama, padded(2, 4)
    save_tokenizer(tmp_path, "abcdef")  # transformers reads each token after these letters.
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    given = {"inputs": tokens, "attention_mask": mask, "max_new_tokens": 9, "eos_token_id": end}
    whole = model.generate(**given)
    given |= {"stop_strings": tokenizer.decode(whole[0, 5]), "tokenizer": tokenizer}
    given["stopping_criteria"] = [lambda so_far, _: so_far[:, -1] == whole[1, 8]]
    assert torch.equal(found := program.generate(**given), model.generate(**given))
    assert found.shape[1] < whole.shape[1]


def test_a_prompt_gives_several_samples(llama):
    results = []
    for generator in llama:
        torch.manual_seed(1)
        given = {"do_sample": True, "num_return_sequences": 3, "max_new_tokens": 5}
        results.append(generator.generate(PROMPT, **given).tolist())
    assert results[0] == results[1] and results[1][0] != results[1][1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"stop_strings": ["."]}, "needs the tokenizer"),
        ({"stopping_criteria": [transformers.MaxLengthCriteria(9)]}, "as settings"),
        ({"num_return_sequences": 2}, "needs do_sample=True"),
        ({"num_return_sequences": 0}, "must be a positive int"),
        ({"num_return_sequences": 4, "do_sample": True}, "batch of 4 .* --max-batch"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(llama, given, message):
    with pytest.raises(ascir.AscirError, match=message):
        llama[1].generate(PROMPT, max_new_tokens=4, **given)


def test_the_models_own_count_is_an_error_only_once_the_cache_is_full(llama, tmp_path):
    end = int(greedy(llama[0], PROMPT, max_new_tokens=3)[0, -1])
    model, program = tuned(llama, tmp_path, max_new_tokens=1000, eos_token_id=end)
    assert torch.equal(program.generate(PROMPT), model.generate(PROMPT))
    with pytest.raises(ascir.AscirError, match="larger --max-length"):
        program.generate(PROMPT, eos_token_id=None)


@pytest.mark.parametrize(
    ("family", "rope"),
    [
        ("Phi3", {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}),
        ("Llama", {"rope_type": "dynamic", "factor": 2.0}),
    ],
)
def test_rope_that_changes_with_the_length(tmp_path, family, rope):
    options = {"original_max_position_embeddings": 12, "num_hidden_layers": 2}
    model = saved(tmp_path, family, rope_parameters={"rope_theta": 1e4, **rope}, **options)
    program = compiled(tmp_path)
    for length in (15, 9, 4):  # Past the switch, across it, and before it.
        prompt = padded(2, length)
        expected = greedy(model, *prompt, max_new_tokens=7)
        assert torch.equal(program.generate(*prompt, max_new_tokens=7), expected)


def test_it_takes_and_gives_its_models_state_dict(llama, tmp_path):
    program, other = copy.deepcopy(llama[1]), saved(tmp_path, "Llama", initializer_range=0.3)
    program.load_state_dict(other.state_dict())
    assert_close(
        program.generate(PROMPT, max_new_tokens=6), greedy(other, PROMPT, max_new_tokens=6)
    )
    assert program.state_dict().keys() == other.state_dict().keys()


def test_a_request_leaves_nothing_behind(llama, tmp_path):
    model, program = map(copy.deepcopy, llama)
    for generator in (model, program):
        generator.state_dict()["model.embed_tokens.weight"][96] = torch.inf
    program.save(tmp_path / "before")
    spoilt = torch.tensor([[5] * 14 + [96] + [5] * 3])
    for use in (
        lambda: program.generate(spoilt, max_new_tokens=2),
        lambda: program["prefill"](spoilt, torch.arange(18)[None], spoilt > 0),
    ):
        use()
        program.save(tmp_path / "after")
        names = [{x.name for x in (tmp_path / when).iterdir()} for when in ("before", "after")]
        assert names[0] == names[1]
        expected = greedy(model, PROMPT, max_new_tokens=4)
        assert torch.equal(program.generate(PROMPT, max_new_tokens=4), expected)


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_a_logits_processor_may_generate_or_wait_for_a_thread_that_does(llama, in_a_thread):
    (model, program), inner = llama, []

    def look_ahead(tokens, scores):
        def other():
            program["prefill"](tokens.flip(1), torch.arange(tokens.shape[1])[None], tokens >= 0)
            return program.generate(tokens.flip(1), max_new_tokens=2)

        inner.append(pool.submit(other).result(60) if in_a_thread else other())
        return scores

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        outer = program.generate(PROMPT, max_new_tokens=5, logits_processor=look_ahead)
    assert torch.equal(outer, greedy(model, PROMPT, max_new_tokens=5))
    assert torch.equal(inner[-1], greedy(model, outer[:, :-1].flip(1), max_new_tokens=2))


def test_threads_take_turns(llama):
    (model, program), prompts = llama, [padded(n % 3 + 1, n + 4) for n in range(6)]

    def generate(number):
        hook = {"logits_processor": lambda tokens, scores: scores} if number % 2 else {}
        return program.generate(*prompts[number], max_new_tokens=8, **hook)

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(generate, range(6)))
    assert_close(results, [greedy(model, *prompt, max_new_tokens=8) for prompt in prompts])


def test_generate_between_two_calls_of_the_entries_disturbs_neither(llama):
    model, program = llama
    program["prefill"](PROMPT[:, :4], torch.arange(4)[None], PROMPT[:, :4] > 0)
    program.generate(*padded(3, 9), max_new_tokens=3)
    mask, place = torch.ones(1, 24, dtype=torch.bool), torch.tensor(4)
    scores = program["decode"](PROMPT[:, 4:], place.view(1, 1), mask, place)
    assert_close(scores, model(PROMPT).logits[:, -1].detach())


TEMPLATE = (
    "{% for m in messages %}w{{ m.role | length }} {{ m.content }} {% endfor %}"
    "{% if add_generation_prompt %}w9{% endif %}"
)


@pytest.fixture
def command(llama, tmp_path, capsys, monkeypatch):
    """Return a function that runs `ascir generate`, and returns its JSON."""
    llama[1].save(tmp_path / "artifact"), save_tokenizer(tmp_path)

    def run(*flags, lines="", template=TEMPLATE):
        (tmp_path / "model" / "chat_template.jinja").write_text(template)
        monkeypatch.setattr("sys.stdin", io.StringIO(lines))
        capsys.readouterr()
        fixed = ("--tokenizer", str(tmp_path / "model"), "--max-new-tokens", "4", "--json")
        main(["generate", str(tmp_path / "artifact"), *fixed, *flags])
        return json.loads(capsys.readouterr().out)

    return run


def test_the_command_samples_as_transformers_does_with_that_seed(llama, command):
    flags = ("--prompt", "w11 w52 w7 w33 w80", "--temperature", "2", "--top-p", "0.9")
    answers = [command(*flags, "--seed", seed)["tokens"] for seed in "01"]
    for seed, answer in enumerate(answers):
        torch.manual_seed(seed)
        given = {"do_sample": True, "temperature": 2.0, "top_p": 0.9, "max_new_tokens": 4}
        assert answer == llama[0].generate(PROMPT, **given)[0, 5:].tolist()
    assert answers[0] != answers[1]


def test_the_command_holds_a_conversation_after_a_system_prompt(llama, command):
    turns, text = command("--system", "w50", lines="w20 w21\n\nw30\n")["turns"], [6, 50]
    for turn, question in zip(turns, ([20, 21], [30]), strict=True):
        text += [4, *question, 9]
        answer = greedy(llama[0], torch.tensor([text]), max_new_tokens=4)[0, len(text) :].tolist()
        assert turn["tokens"] == answer
        text += answer


@pytest.mark.parametrize(
    ("flags", "given", "message"),
    [
        (["--temperature", "nan"], {}, "--temperature takes"),
        (["--top-p", "1.5"], {}, "--top-p takes"),
        (["--greedy", "--top-k", "3"], {}, "--greedy does not go with --top-k"),
        ([], {}, "there is no prompt"),
        ([], {"lines": "w5 w6 w7\n" * 3}, "larger --max-length"),
        (["--system", "w5"], {"template": ""}, "no chat template; leave --system out"),
        (["--system", "w5"], {"template": "w1", "lines": "w6"}, "drops a system prompt"),
    ],
)
def test_the_command_refuses_by_name(command, flags, given, message):
    assert message in command(*flags, **given)["error"]["message"]
