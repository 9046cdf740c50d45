//! Small catalogs for unit tests.

use std::sync::Arc;

use crate::*;

pub const PERSON: TableId = TableId(11);
pub const KNOWS: TableId = TableId(22);

pub fn pin(table: TableId, content: u64) -> CatalogRow {
    CatalogRow::Pin(Pin {
        version: content,
        ..Pin::empty(table, Checksum(0), ContentId(content))
    })
}

pub fn commit(id: CommitId, kind: CommitKind, parent: Option<CommitId>) -> CatalogRow {
    let commit = Commit::new(id, kind, parent, Default::default());
    CatalogRow::Commit(Arc::new(commit))
}

pub fn first(life: LifeId) -> Projection {
    let text = "[node.Person]\n[edge.Knows]\nfrom = 'Person'\nto = 'Person'";
    let tables = Tables::new(
        Schema::from_toml(text).unwrap(),
        &[PERSON, KNOWS],
        SchemaId(1),
    )
    .unwrap();
    let rows = [
        commit(CommitId::new(life, 1, 0), CommitKind::Init, None),
        CatalogRow::Schema(Arc::new(tables)),
        pin(PERSON, 1),
        pin(KNOWS, 1),
    ];
    Projection::reduce(None, &rows).unwrap()
}

/// The commit after `base`, which is a maintenance commit if it changes no table.
pub fn next(base: &Projection, changed: &[TableId]) -> Projection {
    let id = CommitId::new(base.life(), base.version() + 1, 0);
    let kind = match changed {
        [] => CommitKind::Maintenance,
        _ => CommitKind::Write,
    };
    let mut rows = vec![commit(id, kind, Some(base.head()))];
    rows.extend(changed.iter().map(|table| pin(*table, id.version())));
    Projection::reduce(Some(base), &rows).unwrap()
}
