"""What each operator and function does to terms. A rule knows no syntax; `table` lists them."""
