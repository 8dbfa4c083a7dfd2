"""Works out what CRI-O's config means, and what our drop-in has to add."""
