"""The read-once tracker that chooses among candidates only, and its corrector."""
