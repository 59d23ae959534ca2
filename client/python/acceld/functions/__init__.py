"""The functions of the array API standard, and a few more. `acceld` itself has them all."""
