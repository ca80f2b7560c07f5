"""How good the labels are: rows to label, the audit, prediction sets and the verdict."""
