"""A particle swarm, and the fitnesses with which it finds rotated boxes. Nothing here does I/O."""
