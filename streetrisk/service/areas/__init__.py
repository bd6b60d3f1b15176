"""Areas: their street and crash files, their fits, and the planning outputs of a fit."""
