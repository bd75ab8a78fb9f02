"""Running, timing and reporting the jobs of the sections."""
