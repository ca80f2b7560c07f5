"""Users' files as row-block sources, with their labels and ids. `domains` is the way in."""
