"""One module for each command: configure(parser) declares it, and main(args) runs it."""
