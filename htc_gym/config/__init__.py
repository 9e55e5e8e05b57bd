"""The settings of envs and of training, how their sources are layered, and the env ids."""
