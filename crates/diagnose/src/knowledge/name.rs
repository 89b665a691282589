//! One function has many symbols. This finds the name that stands for all of them.

use whyhung_snapshot::symbol::{as_written, without_clone_suffix};

/// The name to show: without symbol version, compiler clone suffix, template arguments or the C library's aliases,
/// and with Fortran's module procedures as `module::procedure`.
pub fn shown(symbol: &str) -> String {
    let end = ["@", " [clone", "[abi:"].iter().filter_map(|mark| symbol.find(mark)).min().unwrap_or(symbol.len());
    let name = without_clone_suffix(&symbol[..end]);
    // gdb shows the hash of a Rust function.
    let name = name
        .rsplit_once("::h")
        .filter(|(_, hash)| hash.len() == 16 && u64::from_str_radix(hash, 16).is_ok())
        .map_or(name, |(name, _)| name);
    let name = &*as_written(name);
    let name =
        name.strip_prefix("__libc_").filter(|rest| !rest.starts_with("start_") && *rest != "message").unwrap_or(name);
    without_templates(name).replace("(anonymous namespace)::", "")
}

fn without_templates(name: &str) -> String {
    if name.starts_with('<') || !name.contains('<') {
        return name.into();
    }
    let (mut short, mut depth) = (String::new(), 0usize);
    for c in name.chars() {
        match c {
            '<' if depth > 0 || !short.trim_end_matches('<').ends_with("operator") => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(c),
            _ => {}
        }
    }
    short
}

/// `__x64_sys_mmap`, `ksys_mmap` and `SyS_mmap` are all `sys_mmap`.
pub fn system_call(key: &str) -> Option<String> {
    let prefixes = ["x64_sys_", "ia32_sys_", "arm64_sys_", "se_sys_", "ksys_", "SyS_", "SYSC_", "do_sys_"];
    prefixes.iter().find_map(|prefix| key.strip_prefix(prefix)).map(|call| format!("sys_{call}"))
}

/// The C name of what may be an MPI call: `pmpi_allreduce_f08_`, `ompi_allreduce_f` and MPICH's `internal_Allreduce`
/// are all `MPI_Allreduce`.
pub fn mpi_call(key: &str) -> Option<String> {
    let prefixes = ["MPI_", "PMPI_", "mpi_", "pmpi_", "pmpir_"];
    let call = (prefixes.iter().find_map(|prefix| key.strip_prefix(prefix)))
        .or_else(|| key.strip_prefix("ompi_")?.strip_suffix("_f"))
        .or_else(|| key.strip_prefix("internal_").filter(|call| call.starts_with(|c: char| c.is_ascii_uppercase())))?;
    let call = call.trim_end_matches('_').to_ascii_lowercase();
    let call = ["_f08ts", "_f08", "_cdesc", "_f", "_c"].iter().find_map(|end| call.strip_suffix(end)).unwrap_or(&call);
    let (first, rest) = call.split_at_checked(1)?;
    Some(format!("MPI_{}{rest}", first.to_ascii_uppercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_fall_away() {
        for (symbol, name) in [
            ("pthread_cond_wait@@GLIBC_2.3.2", "pthread_cond_wait"),
            ("__GI___libc_read", "read"),
            ("MPID_Wait.constprop.0", "MPID_Wait"),
            ("a::(anonymous namespace)::b<c<int>, d>::e", "a::b::e"),
            ("std::operator<< <char>", "std::operator<< "),
            ("__solver_MOD_relax", "solver::relax"),
        ] {
            assert_eq!(shown(symbol), name);
        }
    }

    #[test]
    fn every_binding_names_the_same_call() {
        for symbol in [
            "PMPI_Allreduce",
            "mpi_allreduce_",
            "pmpi_allreduce__",
            "MPI_ALLREDUCE",
            "mpi_allreduce_f08ts_",
            "ompi_allreduce_f",
            "internal_Allreduce",
            "MPI_Allreduce_c",
        ] {
            assert_eq!(mpi_call(symbol).as_deref(), Some("MPI_Allreduce"), "{symbol}");
        }
    }
}
