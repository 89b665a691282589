//! Slurm's Prolog.

fn main() {
    whyhung_slurm::run_hook("prolog", whyhung_slurm::prolog);
}
