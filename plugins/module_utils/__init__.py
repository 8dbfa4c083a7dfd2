"""The code that runs on a node: in calls from the controller, and in the gpunode program."""
