"""Plan the runs, execute them, store them."""
