"""Runs in, frames and figures of merit out. Pure polars and numpy; nothing here draws or reads files."""
