"""The gpunode program: everything of the collection that keeps running on a node."""

__version__ = "0.1.0"

import os

# Python 3.9's subprocess forks, and gRPC would start its threads again in the child, which then often aborts.
# gRPC reads this when it is imported.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
