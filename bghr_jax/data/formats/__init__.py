"""One module for each label format, with its reader and, where it has one, its writer."""
