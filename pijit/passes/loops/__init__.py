"""Loop optimisations, apart from the vectoriser."""
