//! Symbols as their authors wrote them.

use std::fmt::{self, Write};
use whyhung_snapshot::symbol::{as_written, without_clone_suffix};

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
    let _ = name.write_str(&as_written(symbol));
    name.0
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
