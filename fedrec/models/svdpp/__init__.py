"""SVD++ and its variants: weights, score, the user's solve and both training engines."""
