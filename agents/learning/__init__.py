"""From footage to an agent in one command: its settings, its stages and its report."""
