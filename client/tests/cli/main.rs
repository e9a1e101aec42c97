//! Runs the saltctl binary against a scripted gateway. tests/test_saltctl.py has it on real Salt.

#[cfg(test)]
mod exits;
#[cfg(test)]
mod logins;
#[cfg(test)]
mod misreadings;
#[cfg(test)]
mod mock;
#[cfg(test)]
mod printing;
#[cfg(test)]
mod questions;
#[cfg(test)]
mod retries;
