"""What each `ringprof` command does with its arguments."""
