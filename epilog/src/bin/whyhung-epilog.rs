//! Slurm's Epilog.

fn main() {
    whyhung_slurm::run_hook("epilog", whyhung_slurm::epilog);
}
