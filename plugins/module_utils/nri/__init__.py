"""What the NRI plugin decides, free of its protocol."""
