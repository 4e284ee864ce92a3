"""Presentation only: results in, text out."""
