//! Puts reports in the job's directory, the spool and syslog.
