//! The site's settings file.
