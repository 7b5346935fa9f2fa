"""From a model's name to exported programs. Only this package needs transformers or diffusers."""
