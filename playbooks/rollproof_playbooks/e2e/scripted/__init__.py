"""A model on loopback that follows a script, so that real agent programs run repeatably and at no cost."""
