"""FIM: the model, the plain definition of its head, and the CPU kernels that must equal that head."""
