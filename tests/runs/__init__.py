"""Black-box tests of the `deckhand` command line: real binaries and real tmux, with a scripted model."""
