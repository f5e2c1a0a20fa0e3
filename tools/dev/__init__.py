"""What only maintainers run: the long checks, and what renews pictures, tables and patches."""
