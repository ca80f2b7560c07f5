"""Parameters and data are checked here, once, and become a job."""
