"""Readers for data files, result tables, and loading models."""
