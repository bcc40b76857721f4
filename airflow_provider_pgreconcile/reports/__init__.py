"""A result, rendered for people and for scripts. Nothing here decides a verdict."""
