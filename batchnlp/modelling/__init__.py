"""What users write models with: shaped expressions, their functions, and `Model`."""
