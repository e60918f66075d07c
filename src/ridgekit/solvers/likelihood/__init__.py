"""The restricted likelihood when each term has its own penalty, by several routes."""
