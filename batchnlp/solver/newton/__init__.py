"""Square systems: Newton's method, after chord steps on a factor that all instances share."""
