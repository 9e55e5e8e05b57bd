"""Agents, how they are trained, and the trained model that predicts."""
