"""Plans edits of containerd's config on the controller. Pure: texts in, texts out."""
