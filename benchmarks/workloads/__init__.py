"""The models that ascir is measured on."""
