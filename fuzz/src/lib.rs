//! Each function feeds any bytes to a parser, and panics if that does, or if what it accepts does
//! not survive being written and read again. It returns whether the input was accepted.

mod stores;

use std::fmt::{Debug, Display};
use std::str::FromStr;

use ferryline_protocol::{
    CommitId, DiffCursor, FeedCursor, LifeId, Schema, TableId, Write, envelope,
};

pub use stores::{allow_caught_panics, deltas, frames, lancedb};

/// The envelope of a catalog version, as given and with a checksum that fits, which no fuzzer would find.
pub fn envelopes(input: &[u8]) -> bool {
    envelope::open(input).ok();
    let (magic, body) = (input.get(..8), input.get(16..).unwrap_or_default());
    let mut sealed = envelope::seal(body.len(), |bytes| bytes.extend(body));
    assert_eq!(
        envelope::open(&sealed),
        Ok(envelope::Content::Format2(body))
    );
    sealed[..8].copy_from_slice(magic.unwrap_or(&[0; 8]));
    envelope::open(&sealed).is_ok()
}

fn round_trips<T: FromStr<Err: Debug> + Display + PartialEq + Debug>(input: &[u8]) -> bool {
    String::from_utf8_lossy(input)
        .parse::<T>()
        .is_ok_and(|parsed| {
            assert_eq!(
                parsed.to_string().parse::<T>().expect("its own spelling"),
                parsed
            );
            true
        })
}

/// Commit, life and table ids.
pub fn ids(input: &[u8]) -> bool {
    round_trips::<CommitId>(input) | round_trips::<LifeId>(input) | round_trips::<TableId>(input)
}

/// The cursors of diffs and feeds.
pub fn cursors(input: &[u8]) -> bool {
    round_trips::<DiffCursor>(input) | round_trips::<FeedCursor>(input)
}

/// Schema files.
pub fn schemas(input: &[u8]) -> bool {
    Schema::from_toml(&String::from_utf8_lossy(input)).is_ok_and(|schema| {
        let text = schema.to_toml().expect("a schema can be printed");
        let again = Schema::from_toml(&text).expect("its own spelling");
        assert_eq!(again.to_toml().ok(), Some(text));
        true
    })
}

/// Write requests in JSON.
pub fn requests(input: &[u8]) -> bool {
    Write::from_json(&String::from_utf8_lossy(input))
        .and_then(ferryline_protocol::Request::try_from)
        .is_ok()
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn mutate(input: &mut Vec<u8>, random: &mut SmallRng) {
        let [one, other] = [(); 2].map(|()| random.random_range(0..=input.len()));
        let (start, end) = (one.min(other), one.max(other));
        let (replaced, with) = match random.random_range(0..3) {
            0 => (start..end, Vec::new()),
            1 => (end..end, input[start..end].to_vec()),
            _ => (start..end.min(start + 1), vec![random.random()]),
        };
        input.splice(replaced, with);
    }

    #[test]
    fn a_delta_whose_json_does_not_parse_is_refused_as_damage() {
        let (mut version, json) = (
            include_bytes!("../seeds/deltas/shared").to_vec(),
            b"{\"a\":",
        );
        let at = version.windows(json.len()).position(|bytes| bytes == json);
        version[at.unwrap()] = b't';
        assert!(!deltas(&version));
    }

    #[test]
    fn each_target_accepts_its_seeds_and_survives_their_mutations() {
        type Target = fn(&[u8]) -> bool;
        let targets: [(&str, Target, usize); 8] = [
            ("envelopes", envelopes, 2000),
            ("ids", ids, 2000),
            ("cursors", cursors, 2000),
            ("schemas", schemas, 2000),
            ("requests", requests, 2000),
            ("deltas", deltas, 300),
            ("frames", frames, 100),
            ("lancedb", lancedb, 30),
        ];
        for (name, target, mutations) in targets {
            for file in
                std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
            {
                let (seed, mut random) = (
                    std::fs::read(file.unwrap().path()).unwrap(),
                    SmallRng::seed_from_u64(0),
                );
                assert!(target(&seed), "{name}: {}", seed.escape_ascii());
                for _ in 0..mutations {
                    let mut input = seed.clone();
                    (0..random.random_range(1..4)).for_each(|_| mutate(&mut input, &mut random));
                    target(&input);
                }
            }
        }
    }
}
