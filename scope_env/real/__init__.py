"""The real game: ViZDoom with the dream's spaces, tasks and rewards."""
