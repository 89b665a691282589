//! The worker that interprets what the sampler copied, as the job's user.
//!
//! One thread takes the sampler's images as fast as they come. Another finds waits and open files, which need the
//! live process and so must not queue behind a slow filesystem. The main thread walks stacks, and names them last.

mod finder;
mod modules;
mod naming;
mod prints;
mod walker;

use crate::facts::Subject;
use crate::maps::{FileId, Maps};
use crate::message::{Analysed, Image};
use crate::shelf::{Shelf, Slot};
use crate::{Request, channel};
use std::collections::HashMap;
use std::fs::File;
use std::io::{PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use whyhung_worker::Sender;

/// A process's address space, as long as its map stays the same.
struct Space {
    memory: Arc<File>,
    root: Option<Arc<OwnedFd>>,
    maps: Maps,
}

struct Arrival {
    image: Image,
    tids: Arc<HashMap<u32, u32>>,
    slot: Option<Slot>,
    bytes: Vec<u8>,
    space: Option<Arc<Space>>,
    files: Vec<(FileId, Arc<OwnedFd>)>,
}

impl Arrival {
    fn stacks(&self) -> &[u8] {
        self.slot.as_deref().unwrap_or(&self.bytes)
    }

    fn subject(&self) -> Subject<'_> {
        let (memory, maps) = self.space.as_ref().map(|space| (&space.memory, &space.maps)).unzip();
        Subject { image: &self.image, tids: &self.tids, bytes: self.stacks(), memory, maps }
    }
}

/// `released` is closed once the job has been let go.
pub fn run(
    request: &Request,
    sampler: &UnixStream,
    shelf: Option<&Arc<Shelf>>,
    mut released: &PipeReader,
    sender: &Sender<Analysed>,
) {
    crate::limits::for_parser();
    let ((to_walker, for_walker), (to_finder, for_finder)) = (mpsc::channel(), mpsc::channel());
    let mut walker = walker::Walker::new(request, sampler, sender);
    let mutexes = std::thread::scope(|scope| {
        scope.spawn(|| receive(sampler, shelf, [to_walker, to_finder]));
        let finder = scope.spawn(|| finder::run(for_finder, request.retry_until(), sender));
        for arrival in for_walker {
            or_gap(sender, arrival.image.pid, "stacks", || walker.walk(&arrival));
        }
        finder.join().unwrap_or_default()
    });
    let mut namer = naming::Namer::new(walker.finish(), &mutexes, sender);
    namer.names(|module| module.is_in_memory());
    sender.send(&Analysed::Released);
    let _ = released.read(&mut [0]);
    crate::patience::set_limit(naming::PATIENCE);
    namer.names(|module| !module.is_in_memory());
    if request.lines {
        namer.lines();
    }
    sender.send(&Analysed::Finished);
    // The process ends next, which is quicker than freeing all this.
    std::mem::forget(namer);
}

fn receive(sampler: &UnixStream, shelf: Option<&Arc<Shelf>>, queues: [mpsc::Sender<Arc<Arrival>>; 2]) {
    let (mut spaces, mut tids) = (HashMap::new(), HashMap::<u32, Arc<HashMap<_, _>>>::new());
    while let Ok(channel::Parcel::<Image> { value: image, mut bytes, files }) = channel::receive(sampler) {
        let mut handles = files.into_iter();
        if image.maps.is_some() || !image.readable {
            spaces.remove(&image.pid);
        }
        if let (Some(start), Some(memory)) = (image.maps, handles.next()) {
            let (maps, root) = (Maps::parse(bytes.split_off(start)), handles.next().map(Arc::new));
            spaces.insert(image.pid, Arc::new(Space { memory: Arc::new(memory.into()), root, maps }));
        }
        let files = image.files.iter().copied().zip(handles.map(Arc::new)).collect();
        let tids = tids.entry(image.pid).or_default();
        if !image.tids.is_empty() {
            *tids = Arc::new(image.tids.iter().copied().collect());
        }
        let slot = shelf.zip(image.slot).and_then(|(shelf, number)| shelf.take(number));
        let arrival =
            Arc::new(Arrival { tids: tids.clone(), slot, space: spaces.get(&image.pid).cloned(), image, bytes, files });
        queues.iter().for_each(|queue| drop(queue.send(arrival.clone())));
    }
}

/// A fault in a parser costs one process.
fn or_gap(sender: &Sender<Analysed>, pid: u32, what: &str, work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        sender.send(&Analysed::Gap(crate::message::gap(pid, what, "whyhung failed on this process's data")));
    }
}
