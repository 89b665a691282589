# whyhung's site settings: /etc/whyhung/config.yaml. Every key is optional, and these are the defaults.
# A change applies to new jobs, and needs no daemon restart. `whyhung doctor` checks the file.

# false: new steps are left alone, gate and all.
enabled: true
# Or a list, such as [debug, gpu], for a gradual roll-out.
partitions: all
# gate: look just before Slurm's kill. timer: look just before the time limit, and leave slurmstepd as it is.
trigger: gate
# The longest that a kill waits for us, per job and node. Keep it well under Slurm's MessageTimeout.
max_hold: 2s
# How often the watcher reads a job's counters.
tick: 1m

# Or a duration: look at a job that has written no output for this long.
stall_after: off
# report, or end: also end a job that is measured to stand still, if nothing could set it going again.
stall_action: report

# false: never add our line to the error output of a job that has ended badly.
output_line: true

requeue:
  # advise: only record the decision. opt-in: carry it out for jobs that ask. auto: for all jobs.
  mode: opt-in
  # The verdicts that qualify. Without a list: node faults, filesystem faults and start-up races.
  # classes: [network-fs-hang, gpu-driver-wedge, mpi-startup-hang]
  # A job that has been restarted this often is not requeued again.
  max_attempts: 2

spool:
  # Delivered reports are removed at this age. It needs its unit.
  max_age: 30d
  # Past this size delivered reports go first, and undelivered ones only when no other is left.
  max_size: 256M
