//! The rank that a program knows. Nothing else of its environment is kept.

/// A rank's variable, and those that may give the size. The launcher nearest to the program comes first.
const LAUNCHERS: [(&str, &[&str]); 6] = [
    ("RANK", &["WORLD_SIZE"]),
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"]),
    ("MV2_COMM_WORLD_RANK", &["MV2_COMM_WORLD_SIZE"]),
    ("PMI_RANK", &["PMI_SIZE"]),
    ("PMIX_RANK", &["PMIX_SIZE"]),
    ("PALS_RANKID", &[]),
];

/// The rank and the number of ranks.
pub fn of(environment: &[u8], step: Option<&str>) -> (Option<u32>, Option<u32>) {
    // An environment can be long, and the few variables that matter are each looked for in turn.
    let may_matter = |variable: &&[u8]| variable.last().is_some_and(u8::is_ascii_digit);
    let variables: Vec<&[u8]> = environment.split(|&byte| byte == 0).filter(may_matter).collect();
    let number = |name: &str| -> Option<u32> {
        let value = variables.iter().find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        str::from_utf8(value).ok()?.parse().ok()
    };
    // A batch script has a task number too, but only a step that `srun` started has a number of tasks.
    let numbered_step = step.is_none_or(|step| step.starts_with(|first: char| first.is_ascii_digit()));
    let slurm = numbered_step.then(|| number("SLURM_PROCID").zip(number("SLURM_STEP_NUM_TASKS"))).flatten();
    let launched = LAUNCHERS.iter().find_map(|(name, sizes)| {
        let (rank, size) = (number(name)?, sizes.iter().find_map(|size| number(size)));
        // On its own, `RANK` could be anything.
        (size.is_some() || *name != "RANK").then_some((rank, size))
    });
    let slurms_size = |rank| slurm.filter(|(task, _)| *task == rank).map(|(_, size)| size);
    let (rank, size) = launched
        .map(|(rank, size)| (rank, size.or(slurms_size(rank))))
        .or(slurm.map(|(rank, size)| (rank, Some(size))))
        .unzip();
    // A heterogeneous step numbers its tasks across components, and counts each on its own.
    (rank, size.flatten().filter(|size| rank < Some(*size)))
}

#[cfg(test)]
mod tests {
    fn of(variables: &str, step: &str) -> (Option<u32>, Option<u32>) {
        super::of(variables.replace(' ', "\0").as_bytes(), Some(step))
    }

    #[test]
    fn the_launcher_nearest_to_the_program_wins() {
        let slurm = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
        assert_eq!(of(slurm, "0"), (Some(1), Some(2)));
        assert_eq!(of(&format!("{slurm} PMIX_RANK=1"), "0"), (Some(1), Some(2)));
        assert_eq!(of(&format!("{slurm} PMI_RANK=5 PMI_SIZE=8"), "0"), (Some(5), Some(8)));
        assert_eq!(of(&format!("LOCAL_RANK=3 {slurm} PMI_RANK=5 RANK=9 WORLD_SIZE=16"), "0"), (Some(9), Some(16)));
    }

    #[test]
    fn what_only_looks_like_a_rank_is_none() {
        assert_eq!(of("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2", "batch"), (None, None));
        assert_eq!(of("RANK=8 PMI_RANK=x PMI_RANKS=1", "0"), (None, None));
    }
}
