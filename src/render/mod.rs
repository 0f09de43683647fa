//! Turns the files of a bundle into objects.
