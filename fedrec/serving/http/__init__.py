"""The HTTP service: a thin layer over `Recommender`, and its page."""
