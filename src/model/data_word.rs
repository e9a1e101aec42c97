//! One word of a target that reads grains or pillar, in a form that can go to another gateway.

use serde::{Deserialize, Serialize};

use super::{DataTest, Matcher, TargetError};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum DataWord {
    Test(DataTest),
    Subnet { address: std::net::IpAddr, prefix: u8 },
}

impl DataWord {
    /// Those of the targets, each once. It gives up after `most` and one more.
    pub fn all_in<'a>(targets: impl IntoIterator<Item = &'a Matcher>, most: usize) -> Vec<Self> {
        let mut words = Vec::<Self>::new();
        for target in targets {
            target.each_word(&mut |word| {
                if words.len() <= most && !words.iter().any(|known| known.is(word)) {
                    words.extend(Self::of(word));
                }
            });
        }
        words
    }

    fn of(word: &Matcher) -> Option<Self> {
        match word {
            Matcher::Data(test) => Some(Self::Test(test.clone())),
            Matcher::Subnet(it) => {
                Some(Self::Subnet { address: it.addr(), prefix: it.prefix_len() })
            }
            _ => None,
        }
    }

    pub fn is(&self, word: &Matcher) -> bool {
        match (self, word) {
            (Self::Test(own), Matcher::Data(other)) => own == other,
            (Self::Subnet { .. }, Matcher::Subnet(_)) => Self::of(word).as_ref() == Some(self),
            _ => false,
        }
    }

    pub fn into_matcher(self) -> Result<Matcher, TargetError> {
        match self {
            Self::Test(test) => Matcher::data(test),
            Self::Subnet { address, prefix } => Matcher::subnet(&format!("{address}/{prefix}")),
        }
    }
}
