"""Pictures and self-contained HTML pages of labels, detections and scores."""
