"""What commands write: labels and detections, resumably, and never over the user's files."""
