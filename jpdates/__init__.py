"""The ground floor: the root command, user errors, table reading and safe writing."""
