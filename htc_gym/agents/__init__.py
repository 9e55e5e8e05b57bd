"""The agents, one module each. Most join a policy with a way of learning."""
