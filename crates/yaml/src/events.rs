//! The events of libyaml's parser, behind a safe iterator.

use libyaml_rs as sys;
use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

pub enum Event {
    /// A list or a map begins.
    Open {
        anchor: Option<CString>,
    },
    Close,
    Scalar {
        anchor: Option<CString>,
        length: usize,
    },
    Alias {
        anchor: Option<CString>,
    },
    Other,
}

/// Each event comes with its line. They end at a syntax error.
pub struct Events<'a> {
    /// Boxed, because the parser points to itself.
    parser: *mut MaybeUninit<sys::yaml_parser_t>,
    text: PhantomData<&'a str>,
}

impl<'a> Events<'a> {
    pub fn of(text: &'a str) -> Self {
        let parser = Box::into_raw(Box::new_uninit());
        // SAFETY: the parser is initialised before its other uses, never moves, and does not outlive `text`.
        unsafe {
            assert!(sys::yaml_parser_initialize(parser.cast()).ok, "out of memory");
            sys::yaml_parser_set_encoding(parser.cast(), sys::YAML_UTF8_ENCODING);
            sys::yaml_parser_set_input_string(parser.cast(), text.as_ptr(), text.len() as u64);
        }
        Self { parser, text: PhantomData }
    }
}

impl Iterator for Events<'_> {
    type Item = (Event, u64);

    fn next(&mut self) -> Option<Self::Item> {
        let mut raw = MaybeUninit::<sys::yaml_event_t>::uninit();
        // SAFETY: a call that succeeds fills in `raw`, whose type says which member of its union is set. An anchor is
        // null or a C string, and is copied before the event is freed.
        unsafe {
            if !sys::yaml_parser_parse(self.parser.cast(), raw.as_mut_ptr()).ok {
                return None;
            }
            let raw = raw.assume_init_mut();
            let name = |anchor: *mut u8| (!anchor.is_null()).then(|| CStr::from_ptr(anchor.cast()).to_owned());
            let event = match raw.type_ {
                sys::YAML_NO_EVENT => return None,
                sys::YAML_SEQUENCE_START_EVENT => Event::Open { anchor: name(raw.data.sequence_start.anchor) },
                sys::YAML_MAPPING_START_EVENT => Event::Open { anchor: name(raw.data.mapping_start.anchor) },
                sys::YAML_SEQUENCE_END_EVENT | sys::YAML_MAPPING_END_EVENT => Event::Close,
                sys::YAML_SCALAR_EVENT => {
                    Event::Scalar { anchor: name(raw.data.scalar.anchor), length: raw.data.scalar.length as usize }
                }
                sys::YAML_ALIAS_EVENT => Event::Alias { anchor: name(raw.data.alias.anchor) },
                _ => Event::Other,
            };
            let line = raw.start_mark.line + 1;
            sys::yaml_event_delete(raw);
            Some((event, line))
        }
    }
}

impl Drop for Events<'_> {
    fn drop(&mut self) {
        // SAFETY: `of` has boxed and initialised the parser, and nothing uses it after this.
        unsafe {
            sys::yaml_parser_delete(self.parser.cast());
            drop(Box::from_raw(self.parser));
        }
    }
}
