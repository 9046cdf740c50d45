use super::*;
use crate::ErrorCode;
use crate::testing::{KNOWS, PERSON, commit, first, next, pin};

#[test]
fn the_newest_pin_wins_and_the_others_stay() {
    let state = next(&next(&first(LifeId(1)), &[PERSON]), &[PERSON]);
    assert_eq!(state.content(PERSON), Some(ContentId(3)));
    assert_eq!(state.content(KNOWS), Some(ContentId(1)));
}

#[test]
fn maintenance_does_not_move_the_effective_head() {
    let written = next(&first(LifeId(1)), &[PERSON]);
    let maintained = next(&next(&written, &[]), &[]);
    assert_eq!(maintained.version(), 4);
    assert_eq!(maintained.head(), written.commit().id);
    assert!(maintained.changes_since(&written).is_empty());
}

#[test]
fn a_checkpoint_reduces_to_the_state_that_it_replaces() {
    let state = next(&next(&first(LifeId(1)), &[KNOWS]), &[]);
    let checkpoint = Projection::reduce(None, &state.checkpoint_rows(2)).unwrap();
    assert_eq!((checkpoint.checkpoint(), checkpoint.cut()), (3, 2));
    let (checkpoint, cut, again) = (0, 0, checkpoint);
    assert_eq!(
        Projection {
            checkpoint,
            cut,
            ..again
        },
        state
    );
}

#[test]
fn rows_that_do_not_continue_the_chain_are_corrupt() {
    let base = first(LifeId(1));
    let write = |life, version, parent| {
        let id = CommitId::new(LifeId(life), version, 0);
        commit(id, CommitKind::Write, Some(parent))
    };
    let stranger = CommitId::new(LifeId(1), 1, 99);
    for rows in [
        vec![pin(PERSON, 2)],
        vec![write(1, 2, base.head()), write(1, 3, base.head())],
        vec![write(1, 3, base.head())],
        vec![write(2, 2, base.head())],
        vec![write(1, 2, stranger)],
    ] {
        let error = Projection::reduce(Some(&base), &rows).unwrap_err();
        assert_eq!(error.code(), ErrorCode::Corrupt, "{rows:?}");
    }
}

#[test]
fn a_checkpoint_that_lacks_a_pin_is_corrupt() {
    let mut rows = first(LifeId(1)).checkpoint_rows(1);
    rows.pop();
    let error = Projection::reduce(None, &rows).unwrap_err();
    assert!(error.message().contains("Knows has no pin"), "{error}");
}
