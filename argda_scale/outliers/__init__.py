"""Target rows of no known class: how unlike every source class each row is, and the label that such rows get."""
