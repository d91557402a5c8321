"""What the whole server costs: `descant serve` in a process of its own, between real sockets."""
