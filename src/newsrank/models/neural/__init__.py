"""The models that learn by gradient descent, one paper a file."""
