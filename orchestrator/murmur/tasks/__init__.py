"""Tasks, how they end, and the queue and the store that hold them."""
