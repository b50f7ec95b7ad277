"""Where the time goes: samples of a running program, charged to its lines and to their causes."""
