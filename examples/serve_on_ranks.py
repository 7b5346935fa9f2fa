"""Generates with a language model that was compiled for several ranks.

ascir compile --from-pretrained NAME --tensor-parallel 2 -o DIR
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/serve_on_ranks.py DIR "A prompt"
"""

import sys

import torch.distributed as dist

import ascir

if __name__ == "__main__":
    folder, prompt = sys.argv[1:]
    model = ascir.load(folder)  # This starts the process group, and reads the rank's part.
    tokenizer = model.load_tokenizer()
    tokens = model.generate([tokenizer(prompt)["input_ids"]], max_new_tokens=16)
    if dist.get_rank() == 0:
        print(tokenizer.decode(tokens[0]))
