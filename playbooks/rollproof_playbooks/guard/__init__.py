"""The installer of the delegation guard, and the look-up that answers the guard's questions about rollouts."""
