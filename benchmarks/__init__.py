"""`make bench`: times whole commands, ours beside the peers, and checks every answer."""
