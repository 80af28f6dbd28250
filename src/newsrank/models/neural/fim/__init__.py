"""FIM. `model` and `head` state the paper; `fast_head` gets the head's result from `kernels`."""
