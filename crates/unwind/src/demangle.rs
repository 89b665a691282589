//! Symbols as their authors wrote them.

use std::fmt::{self, Write};

/// A name with templates can expand without bound.
const MAX_NAME_BYTES: usize = 1024;

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = MAX_NAME_BYTES - self.0.len();
        self.0.push_str(&text[..text.floor_char_boundary(room)]);
        if text.len() > room { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Without parameters, return type, or the suffix of a compiler's clone.
pub(crate) fn readable(symbol: &str) -> String {
    let mut name = Bounded(String::new());
    if let Ok(rust) = rustc_demangle::try_demangle(symbol)
        && (symbol.starts_with("_R") || symbol.contains("17h"))
    {
        let _ = write!(name, "{rust:#}");
        return name.0;
    }
    let symbol = without_clone_suffix(symbol);
    if symbol.starts_with("_Z")
        && let Ok(cpp) = cpp_demangle::Symbol::new(symbol)
    {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        if cpp.structured_demangle(&mut name, &options).is_ok() || name.0.len() > MAX_NAME_BYTES / 2 {
            return name.0;
        }
        name.0.clear();
    }
    let _ = match fortran_module_procedure(symbol) {
        Some((module, procedure)) => write!(name, "{module}::{procedure}"),
        None => name.write_str(symbol.strip_prefix("__GI_").unwrap_or(symbol)),
    };
    name.0
}

/// Other dots stay: Go has them in every name, and `._omp_fn.0` marks a parallel region.
fn without_clone_suffix(symbol: &str) -> &str {
    const SUFFIXES: [&str; 7] = ["cold", "constprop", "isra", "llvm", "localalias", "lto_priv", "part"];
    let is_suffix = |at: &usize| symbol[at + 1..].split('.').next().is_some_and(|word| SUFFIXES.contains(&word));
    &symbol[..symbol.match_indices('.').map(|(at, _)| at).find(is_suffix).unwrap_or(symbol.len())]
}

fn fortran_module_procedure(symbol: &str) -> Option<(&str, &str)> {
    let gfortran = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    gfortran().or_else(intel).or_else(flang).filter(|(module, procedure)| !module.is_empty() && !procedure.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_reads_as_its_source() {
        for (symbol, name) in [
            ("_ZN7trainer14wait_for_inputEi", "trainer::wait_for_input"),
            ("_ZN4mesh6refineIdEEvT_.isra.0.cold", "mesh::refine<double>"),
            ("_ZN3std6thread5sleep17h0123456789abcdefE", "std::thread::sleep"),
            ("_RNvCs1234_6solver5relax", "solver::relax"),
            ("__solver_MOD_relax", "solver::relax"),
            ("solver_mp_relax_", "solver::relax"),
            ("_QMsolverPrelax", "solver::relax"),
            ("__GI___lll_lock_wait", "__lll_lock_wait"),
            ("step.constprop.0", "step"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            ("runtime.park_m", "runtime.park_m"),
            ("_Znot a symbol", "_Znot a symbol"),
        ] {
            assert_eq!(readable(symbol), name);
        }
    }

    #[test]
    fn a_long_name_is_cut_between_characters() {
        assert_eq!(readable(&format!("x{}", "é".repeat(5000))).len(), MAX_NAME_BYTES - 1);
    }
}
