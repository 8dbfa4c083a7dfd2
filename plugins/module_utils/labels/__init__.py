"""Works out the node labels of NVIDIA's GPU feature discovery."""
