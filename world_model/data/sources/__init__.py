"""One module for each layout of footage, and the tables and input logs that they share."""
