"""Many traces at once: what each holds in brief, which of them are wanted, and how they are printed."""
