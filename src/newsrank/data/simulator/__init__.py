"""A simulated news site. Its logs show that things work, and support no claim about accuracy."""
