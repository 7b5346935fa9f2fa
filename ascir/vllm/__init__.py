"""The plug-in behind `vllm serve --load-format ascir`. Only `loader` and `settings` import vLLM."""
