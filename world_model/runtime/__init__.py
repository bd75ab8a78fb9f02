"""What every command stands on: arguments, devices, files, randomness, optimisers and worker processes."""
