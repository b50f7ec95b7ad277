"""Generators that stay virtual: advancing them, closing them, and those that call themselves."""
