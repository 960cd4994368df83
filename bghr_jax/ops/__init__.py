"""Faster forms of standard layers on a CPU. They change the speed, and not the maths."""
