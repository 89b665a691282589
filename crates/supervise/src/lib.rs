//! Runs a command and captures it before a signal or timeout ends it.
