"""What a difference means, given earlier runs. Start reading at `reconcile`."""
