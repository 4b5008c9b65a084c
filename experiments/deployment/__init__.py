"""A federation of one SuperLink and several SuperNodes, with TLS and node authentication."""
