//! What compilers and the C library add to a function's name. Captured and pasted frames lose it alike.

use std::borrow::Cow;

/// Other dots stay: Go has them in every name, and `._omp_fn.0` marks a parallel region.
pub fn without_clone_suffix(symbol: &str) -> &str {
    const SUFFIXES: [&str; 7] = ["cold", "constprop", "isra", "llvm", "localalias", "lto_priv", "part"];
    let is_suffix = |at: &usize| symbol[at + 1..].split('.').next().is_some_and(|word| SUFFIXES.contains(&word));
    &symbol[..symbol.match_indices('.').map(|(at, _)| at).find(is_suffix).unwrap_or(symbol.len())]
}

/// Without glibc's mark for an internal alias, and with Fortran's module procedures as `module::procedure`.
pub fn as_written(symbol: &str) -> Cow<'_, str> {
    match fortran_module_procedure(symbol) {
        Some((module, procedure)) => format!("{module}::{procedure}").into(),
        None => symbol.strip_prefix("__GI_").unwrap_or(symbol).into(),
    }
}

fn fortran_module_procedure(symbol: &str) -> Option<(&str, &str)> {
    let gfortran = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    gfortran().or_else(intel).or_else(flang).filter(|(module, procedure)| !module.is_empty() && !procedure.is_empty())
}
