"""ViZDoom's stock scenarios as a user's game: played with keys and a mouse, and filmed. The product never sees them."""
