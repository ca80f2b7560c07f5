"""Input and output: row readers, file formats, URLs, the choice of columns, and the writing of results."""
