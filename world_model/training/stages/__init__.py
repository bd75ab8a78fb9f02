"""What is trained, what it starts from, and how it becomes a world."""
