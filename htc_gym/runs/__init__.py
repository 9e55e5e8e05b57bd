"""Settings, the saved-run format and tracking. Nothing here knows an agent or an encoder."""
