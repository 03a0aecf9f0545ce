"""Pretraining: `python -m pretrain configs/default.toml`."""
