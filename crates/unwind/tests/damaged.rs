//! Damaged files and stacks give fewer frames, names or lines, and never a panic or an endless walk.
//!
//! `PROPTEST_CASES=1000000 PROPTEST_RNG_SEED=7 cargo test -p whyhung-unwind --test damaged` makes this a fuzzer.

use object::read::elf::{FileHeader, SectionHeader};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use std::ops::Range;
use std::process::Command;
use std::rc::Rc;
use std::sync::LazyLock;
use whyhung_snapshot::StackEnd;
use whyhung_unwind::{Code, Elf, Lookup, MAX_FRAMES, Module, Registers, Target, names, source_frames, walk};

const STACK: u64 = 0x7000_0000;

struct Sample {
    bytes: Vec<u8>,
    /// The headers and each section, so that a small table is hit as often as a large one.
    parts: Vec<Range<usize>>,
    code: Range<u64>,
}

static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/workloads");
    let scripts = [
        "cc -O2 -g -o program $0/odd_frames.c",
        "cc -O0 -gdwarf-4 -gz=zlib -Wl,--no-eh-frame-hdr -o program $0/odd_frames.c",
        "c++ -O2 -g1 -fopenmp -o program $0/omp_idle.cpp",
        "cc -O1 -g -o program $0/many.c; objcopy --only-keep-debug program mini; xz -k mini; strip program
         objcopy --add-section .gnu_debugdata=mini.xz --add-gnu-debuglink=mini program",
    ];
    let build = |script| {
        let directory = tempfile::tempdir().unwrap();
        assert!(Command::new("sh").args(["-ec", script, source]).current_dir(&directory).status().unwrap().success());
        let bytes = std::fs::read(directory.path().join("program")).unwrap();
        let (header, order) = (object::elf::FileHeader64::parse(&*bytes).unwrap(), object::LittleEndian);
        let sections = header.sections(order, &*bytes).unwrap();
        let ranges = sections.iter().filter_map(|section| section.file_range(order)).filter(|(_, size)| *size > 0);
        let mut parts: Vec<_> = ranges.map(|(start, size)| start as usize..(start + size) as usize).collect();
        let table = header.e_shoff(order) as usize..bytes.len();
        parts.extend([0..64, 64..800, table.clone(), table.clone(), table]);
        let (_, text) = sections.section_by_name(order, b".text").unwrap();
        Sample { code: text.sh_addr(order)..text.sh_addr(order) + text.sh_size(order), parts, bytes }
    };
    scripts.into_iter().map(build).collect()
});

struct Process {
    module: Rc<Module>,
    stack: Vec<u64>,
}

impl Target for Process {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.stack.get((address.checked_sub(STACK)? / 8) as usize).copied()
    }

    fn code(&mut self, address: u64) -> Code {
        match address {
            0x1000..0x10000 => Code::InModule { module: self.module.clone(), address },
            u64::MAX => Code::Opaque,
            _ => Code::None,
        }
    }
}

/// A stopped thread at the top of the stack.
fn stopped(pc: u64, others: u64) -> Registers {
    let (sp, count) = if cfg!(target_arch = "x86_64") { (7, 17) } else { (31, 33) };
    let mut all = vec![others; count];
    (all[sp], all[count - 1]) = (STACK, pc);
    Registers::all(&all)
}

/// Returns how many of the addresses have unwind rules, names and lines.
fn read_all(bytes: Vec<u8>, code: &Range<u64>, stack: &[(u8, u64)]) -> [usize; 3] {
    let Ok(elf) = Elf::open(Box::new(bytes.clone())) else { return [0; 3] };
    let module = Rc::new(Module::new(elf));
    let addresses: Vec<_> = code.clone().step_by(23).collect();
    let lookups: Vec<_> =
        addresses.iter().map(|&address| Lookup { address, function_start: module.function_start(address) }).collect();
    let word = |&(kind, value): &(u8, u64)| match kind % 4 {
        0 => value,
        1 => STACK + value % 4096 / 8 * 8,
        _ => code.start + value % (code.end - code.start),
    };
    let mut process = Process { module: module.clone(), stack: stack.iter().map(word).collect() };
    for &pc in &addresses {
        let other = process.word(STACK + pc % 64 * 8).unwrap_or(0);
        for registers in [Registers::blocked(STACK, pc, None), stopped(pc, other), Registers::blocked(other, pc, None)]
        {
            assert!(walk(registers, &mut process).steps.len() <= MAX_FRAMES);
        }
    }
    let path = "/program".as_ref();
    let debug_file = whyhung_unwind::find_debug_file(&module.elf, path, &|_| Some(Box::new(bytes.clone())));
    let _ = (whyhung_unwind::find_supplement(&module.elf, path, &|_| None), module.elf.moved_by(0, 0x1000));
    let named = names(&module.elf, debug_file.as_ref().map(|(_, file)| file), &lookups).into_iter().flatten().count();
    let located = source_frames(&module.elf, None, &addresses).unwrap_or_default();
    let with_rules = lookups.iter().filter(|lookup| lookup.function_start.is_some()).count();
    [with_rules, named, located.iter().filter(|calls| !calls.is_empty()).count()]
}

#[test]
fn the_samples_reach_every_parser() {
    for (number, sample) in SAMPLES.iter().enumerate() {
        let [rules, names, lines] = read_all(sample.bytes.clone(), &sample.code, &[]);
        assert!(rules > 10 && names > 10 && (lines > 10 || number == 3), "{number}: {rules} {names} {lines}");
    }
}

#[test]
fn a_frame_pointer_that_points_at_itself_ends_the_walk() {
    let module = Rc::new(Module::new(Elf::open(Box::new(SAMPLES[0].bytes.clone())).unwrap()));
    let walked = walk(stopped(u64::MAX, STACK), &mut Process { module, stack: vec![STACK, 0x9001] });
    assert_eq!((walked.steps.len(), walked.end), (2, StackEnd::NoUnwindInfo));
}

fn config() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    Config { rng_seed: if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed }, ..config }
}

/// Sizes and offsets go wrong at their extremes.
fn replacement() -> impl Strategy<Value = Vec<u8>> {
    let extreme = prop::sample::select(vec![0, 1, 0x7f, 0x80, 0xff]);
    prop_oneof![
        prop::collection::vec(any::<u8>(), 1..3),
        (extreme, 1..9usize).prop_map(|(byte, count)| vec![byte; count])
    ]
}

proptest! {
    #![proptest_config(config())]
    #[test]
    fn any_damage_is_survived(
        sample: Index,
        changes in prop::collection::vec((any::<Index>(), any::<Index>(), replacement()), 0..12),
        cut in prop::option::weighted(0.1, any::<Index>()),
        stack in prop::collection::vec(any::<(u8, u64)>(), 0..300),
    ) {
        let sample = sample.get(&SAMPLES);
        let mut bytes = sample.bytes.clone();
        for (part, at, replacement) in changes {
            let part = part.get(&sample.parts);
            bytes[part.start + at.index(part.len())..].iter_mut().zip(replacement).for_each(|(byte, new)| *byte = new);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        read_all(bytes, &sample.code, &stack);
    }
}
