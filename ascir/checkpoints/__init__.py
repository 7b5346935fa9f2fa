"""What a folder of weights means: what transformers or diffusers takes it to mean."""
