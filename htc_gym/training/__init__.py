"""Making a model: training a new one, and updating an old one."""
