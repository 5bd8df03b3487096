"""Measurements of speed and accuracy. Each makes its own inputs."""
