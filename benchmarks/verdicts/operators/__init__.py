"""Every op that vision models use, and the patterns that compilers fuse, through a vendor's real compiler."""
