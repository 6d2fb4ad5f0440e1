"""The op kinds of oneDNN's Graph API."""
