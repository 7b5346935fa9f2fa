"""transformers' `generate()`, with the model compiled: python -m examples.generate [CHECKPOINT]"""

import sys

import torch
import transformers


def small_llama():
    config = transformers.LlamaConfig(
        vocab_size=128,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    return transformers.LlamaForCausalLM(config).eval()


def generate(model, cache="dynamic"):
    """Greedy decoding of two prompts, of which one is padded."""
    prompts = torch.tensor([[5, 17, 42, 9, 77], [0, 0, 23, 64, 3]])
    return model.generate(
        prompts,
        attention_mask=(prompts != 0).long(),
        max_new_tokens=8,
        min_new_tokens=8,
        do_sample=False,
        pad_token_id=0,
        cache_implementation=cache,
        disable_compile=True,  # On a device, a static cache would bring transformers' own Inductor.
        return_dict_in_generate=True,
        output_logits=True,
    )


def main():
    load = transformers.AutoModelForCausalLM.from_pretrained
    model = load(sys.argv[1], dtype=torch.float32) if sys.argv[1:] else small_llama()
    expected = generate(model).sequences

    graphs = []
    options = {"on_compile": graphs.append}
    model.forward = torch.compile(model.forward, backend="ascir", options=options)
    tokens = generate(model).sequences

    torch.testing.assert_close(tokens, expected)
    print("eager's tokens:", tokens.tolist())
    for report in (graph.report for graph in graphs):
        print(f"a graph of {report.launches_before} launches now has {report.launches_after}")


if __name__ == "__main__":
    main()
