"""The controller's side of verification: the last links, the verdict and the reports."""
