"""Streamlit state and shared widgets: the only Streamlit in the package."""
