"""The two command lines. A command imports what it needs only when it runs."""
