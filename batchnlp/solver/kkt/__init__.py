"""Ways to solve the Newton system [[H + diagonal, Jᵀ], [J, diagonal]] inside a traced method."""
