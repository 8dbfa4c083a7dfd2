"""Plans edits of containerd's config. All but the backend is pure: texts in, texts out."""
