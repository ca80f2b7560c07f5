"""The one path from any file or frame to features and labels: selection, genes, leaks and encoding."""
