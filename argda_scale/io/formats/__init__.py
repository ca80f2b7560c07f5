"""The file formats, one module each. Every one is read in blocks."""
