"""One table pair, from its spec through `diff` and `findings` to its outcome. Start reading at `compare`."""
