"""Formulas as trees: parsing, variation, selection and running them. Nothing here knows a user."""
