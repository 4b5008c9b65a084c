"""The server's side of GUARD."""
