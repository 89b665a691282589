//! Slurm's UnkillableStepProgram.

fn main() {
    whyhung_slurm::run_hook("unkillable", whyhung_slurm::unkillable);
}
