"""Limits on input, well above what real data needs. Past one, the refusal is quick and clear."""

IMAGE_PIXELS = 2**36  # a TIFF that is read by window: 262,144 pixels square
DECODED_PIXELS = 2**30  # any other image, which is decoded whole: 32,768 pixels square
LABEL_FILE_BYTES = 2**28  # the labels of one image, or a list of images
COLLECTION_BYTES = 2**31  # a COCO file, or one class's detections
YAML_BYTES = 2**24
NESTING = 64  # of folders, and of XML and YAML elements
OBJECTS_PER_IMAGE = 1_000_000
CLASSES = 10_000
COORDINATE = 1e7  # in pixels, either side of the origin
