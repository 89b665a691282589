//! Presents a diagnosis as text, YAML, JSON and HTML.
