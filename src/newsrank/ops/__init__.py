"""Tensor operations on ragged batches, and the speed work behind them."""
