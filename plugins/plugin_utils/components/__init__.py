"""The work of each role in the table of components, as a function `apply(task)` in a file of its name."""
