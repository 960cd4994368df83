"""From images of any size to rotated boxes."""
