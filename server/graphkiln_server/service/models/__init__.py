"""Named models: where their files are, how one is loaded, and keeping them current."""
