//! The memory that the sampler may hold for a job, whose maps and threads are the job's to multiply.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub const SPENT: &str = "the job's memory maps and running threads need more memory than a capture may use";

/// The bytes that are left.
#[derive(Clone)]
pub struct Allowance(Arc<AtomicUsize>);

/// Bytes that go back to the allowance when this is dropped.
pub struct Loan {
    allowance: Allowance,
    bytes: usize,
}

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    pub fn borrow(&self, bytes: usize) -> Option<Loan> {
        let mut loan = Loan { allowance: self.clone(), bytes: 0 };
        loan.raise(bytes).then_some(loan)
    }

    /// Reads all of `file`. The loan is for twice its length, to cover what is parsed from it.
    pub fn read(&self, mut file: impl Read) -> io::Result<(Vec<u8>, Loan)> {
        const PIECE: usize = 64 << 10;
        let (mut bytes, mut loan) = (Vec::with_capacity(8192), Loan { allowance: self.clone(), bytes: 0 });
        loop {
            let length = file.by_ref().take(PIECE as u64).read_to_end(&mut bytes)?;
            if !loan.raise(2 * length) {
                return Err(io::Error::new(io::ErrorKind::OutOfMemory, SPENT));
            }
            if length < PIECE {
                return Ok((bytes, loan));
            }
        }
    }
}

impl Loan {
    fn raise(&mut self, bytes: usize) -> bool {
        let taken = self.allowance.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes));
        if taken.is_ok() {
            self.bytes += bytes;
        }
        taken.is_ok()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.allowance.0.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_file_is_refused_and_costs_nothing_afterwards() {
        let allowance = Allowance::new(1 << 20);
        let (bytes, loan) = allowance.read(&[7; 300 << 10][..]).unwrap();
        assert_eq!(bytes.len(), 300 << 10);
        assert!(allowance.read(io::repeat(0)).is_err_and(|error| error.kind() == io::ErrorKind::OutOfMemory));
        assert!(allowance.borrow(1 << 20).is_none());
        drop(loan);
        assert!(allowance.borrow(1 << 20).is_some());
    }
}
