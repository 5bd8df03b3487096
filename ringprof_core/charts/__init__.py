"""Frames in, plotly figures out. The pages and the report draw with the same functions."""
