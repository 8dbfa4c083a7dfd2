"""What `gpunode status` finds out, and how it shows it."""
