"""The panel of classifiers, the calibration of its probabilities, and the verdict on its labels."""
