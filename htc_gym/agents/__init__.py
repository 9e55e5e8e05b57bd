"""The agents. Most combine a network from `policies/` with a method from `learning/`. `registry` names them all."""
