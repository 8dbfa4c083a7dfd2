"""What every action builds on: the task, the typed call to its node, and what a run remembers."""
