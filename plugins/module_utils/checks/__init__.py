"""Reading a whole node and judging it, for preflight, verify and `gpunode doctor`. Nothing here writes."""
