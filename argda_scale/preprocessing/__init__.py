"""From the input to the PCA space: validation, table encoding, scaling, Nyström features and PCA."""
