"""Rotated boxes from horizontal labels."""
