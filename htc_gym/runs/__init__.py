"""The run folder, checkpoints and curves. Nothing here knows an agent or an encoder."""
