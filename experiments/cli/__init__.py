"""The two command lines, and the commands that simulate."""
