"""The long runs that `make test` leaves out: bench, repeat and soak."""
