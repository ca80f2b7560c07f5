"""The formats, one module each: a file or a frame as named arrays or columns, read in bounded memory."""
