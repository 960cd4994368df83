"""Label files, images, and the path from them to a training batch."""
