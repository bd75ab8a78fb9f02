"""Playing a world: one interface, and a stepper for each kind of transformer."""
