//! Counts a guest's searches of earlier conversations.

use skep_model::{Error, Result, Spec};

/// A search takes the host's time, which none of the colony's limits counts.
const MAX_SEARCHES: u32 = 200;

/// How many searches a run has left. `None` if its colony may not search.
pub struct Searches(Option<u32>);

impl Searches {
    /// Those of a new run.
    pub fn of(spec: &Spec) -> Self {
        Self(spec.recall.then_some(MAX_SEARCHES))
    }

    /// Uses one up, or says why there is none.
    pub fn take(&mut self) -> Result<()> {
        match &mut self.0 {
            None => Err(Error::usage(
                "recall is off in this colony; it needs `recall.colonies` and a repository",
            )),
            Some(0) => Err(Error::usage(format_args!(
                "this run has used its {MAX_SEARCHES} searches"
            ))),
            Some(left) => {
                *left -= 1;
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_has_only_so_many_searches() {
        let mut searches = Searches(Some(MAX_SEARCHES));
        for _ in 0..MAX_SEARCHES {
            searches.take().unwrap();
        }
        assert!(searches.take().is_err());
    }
}
