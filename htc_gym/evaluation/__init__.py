"""Scoring models and policies, comparing them, and reporting on them."""
