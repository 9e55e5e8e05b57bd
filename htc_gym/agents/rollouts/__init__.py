"""Playing a policy through the rules of the environment, many episodes at once."""
