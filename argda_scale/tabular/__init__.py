"""Real tables, with text, gaps and mixed units, as matrices of plain numbers."""
