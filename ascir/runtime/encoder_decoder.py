"""Runs an encoder-decoder, whose entries `encode`, `prefill` and `decode` hold no state."""

import json
from typing import Any

from ascir.runtime.generating_program import GeneratingProgram


class CompiledEncoderDecoder(GeneratingProgram):
    """A program that generates text from a text, a sound or an image."""

    _workspace: Any = None

    @staticmethod
    def stored_settings(config: Any) -> str:
        """Keep every entry, since a model's own `generate` may read some of its own."""
        return str(config.to_json_string())

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        shell = self._shell  # It says so if transformers is missing.
        from ascir.runtime.encoder_decoder_generation import generate
        from ascir.runtime.encoder_decoder_steps import Steps, Workspace

        with self._swap_lock:
            decoding, entries = self._current()
            if self._workspace is None and self._modules["decode"].most_graphs:
                beams = json.loads(decoding.settings).get("num_beams") or 1
                self._workspace = Workspace(decoding.max_batch * beams)
        return generate(shell, decoding, Steps(**entries), self._workspace, *args, **kwargs)
