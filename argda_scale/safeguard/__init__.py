"""The safeguard: a plain classifier to retreat to, the evidence on how far, and honest confidence."""
