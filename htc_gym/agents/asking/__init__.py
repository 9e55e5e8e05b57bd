"""The agents that ask a reviewer before they decide."""
