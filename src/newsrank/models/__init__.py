"""The model contract, the parts that models are composed of, and the registry."""
