"""What a fit leaves behind: the model, its answers for unseen rows, and its saved form."""
