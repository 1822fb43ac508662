"""Formulas for agents that plan or imagine with a model."""
