"""What a person checks after a fit: rows worth labelling, and a sample that measures accuracy."""
