//! Changing a schema from a program, a step at a time. Each step gives a valid schema.

use super::{Column, Schema, TypeDef};
use crate::text::{quoted, suggest};
use crate::{Error, ErrorCode, Result};

impl Schema {
    /// The type with this name, or else `not_found`.
    pub fn require(&self, name: &str) -> Result<&TypeDef> {
        self.get(name).ok_or_else(|| {
            Error::new(
                ErrorCode::NotFound,
                format!("there is no type {}", quoted(name)),
            )
            .with_hint(suggest(name, self.types().map(TypeDef::name)))
            .with("type", name)
        })
    }

    /// Adds a node type. With no `key` columns it has no key. If it takes the name of a type that was
    /// just [dropped](Self::drop_type), it does not take its rows.
    pub fn add_type(mut self, name: &str, columns: Vec<Column>, key: &[&str]) -> Result<Self> {
        self.require_free(name)?;
        let keyless = TypeDef::new(name, columns.clone(), Vec::new());
        let key = key
            .iter()
            .map(|column| keyless.position(column))
            .collect::<Result<_>>()?;
        self.types
            .insert(name.to_owned(), TypeDef::new(name, columns, key));
        self.checked()
    }

    /// Adds all the types of another schema.
    pub fn add_types(mut self, other: &Self) -> Result<Self> {
        for def in other.types() {
            self.require_free(def.name())?;
            self.types.insert(def.name.clone(), def.clone());
        }
        self.checked()
    }

    /// Takes a type away.
    pub fn drop_type(mut self, name: &str) -> Result<Self> {
        self.require(name)?;
        self.types.shift_remove(name);
        self.column_renames.shift_remove(name);
        self.replaced.insert(
            self.renames
                .shift_remove(name)
                .unwrap_or_else(|| name.to_owned()),
        );
        self.checked()
    }

    /// Gives a type another name. Its rows and its edges stay.
    pub fn rename_type(mut self, old: &str, new: &str) -> Result<Self> {
        self.require(old)?;
        self.require_free(new)?;
        let renamed = |mut def: TypeDef| {
            let ends = def
                .edge
                .iter_mut()
                .flat_map(|edge| [&mut edge.from, &mut edge.to]);
            for name in ends.chain([&mut def.name]).filter(|name| *name == old) {
                *name = new.to_owned();
            }
            (def.name.clone(), def)
        };
        self.types = self.types.into_values().map(renamed).collect();
        let first_name = self
            .renames
            .shift_remove(old)
            .unwrap_or_else(|| old.to_owned());
        self.renames.insert(new.to_owned(), first_name);
        let columns = self.column_renames.shift_remove(old);
        self.column_renames
            .extend(columns.map(|columns| (new.to_owned(), columns)));
        self.checked()
    }

    /// Adds a last column.
    pub fn add_column(self, type_name: &str, column: Column) -> Result<Self> {
        self.edited(type_name, |def| {
            if def.column(&column.name).is_some() {
                return Err(taken("column", &column.name));
            }
            let end = def.declared;
            def.columns.insert(end, column);
            def.declared += 1;
            def.key
                .iter_mut()
                .filter(|at| **at == end)
                .for_each(|at| *at += 1);
            Ok(())
        })
    }

    /// Takes a column away, unless the key or a unique group has it.
    pub fn drop_column(self, type_name: &str, name: &str) -> Result<Self> {
        self.edited(type_name, |def| {
            let position = def.position(name)?;
            let is_an_end = def.edge.is_some() && position < 2;
            if is_an_end
                || def
                    .unique
                    .iter()
                    .flatten()
                    .chain(&def.key)
                    .any(|at| *at == position)
            {
                let message =
                    format!("column {name} is an endpoint, or in the key or a unique group");
                return Err(Error::invalid(message).with_hint("change that rule first"));
            }
            def.columns.remove(position);
            def.declared -= 1;
            def.defaults.remove(name);
            let positions = def.unique.iter_mut().flatten().chain(&mut def.key);
            positions
                .filter(|at| **at > position)
                .for_each(|at| *at -= 1);
            Ok(())
        })
    }

    /// Gives the column `name` the name, the type and the nullability of `column`. Its values stay.
    pub fn alter_column(mut self, type_name: &str, name: &str, column: Column) -> Result<Self> {
        if column.name != name {
            let renames = self.column_renames.entry(type_name.to_owned()).or_default();
            let first_name = renames
                .shift_remove(name)
                .unwrap_or_else(|| name.to_owned());
            renames.insert(column.name.clone(), first_name);
        }
        self.edited(type_name, |def| {
            let (position, default) = (def.position(name)?, def.defaults.remove(name));
            if column.name != name && def.column(&column.name).is_some() {
                return Err(taken("column", &column.name));
            }
            def.defaults
                .extend(default.map(|value| (column.name.clone(), value)));
            def.columns[position] = column;
            Ok(())
        })
    }

    /// Sets one entry of a type's [metadata](TypeDef::metadata), or with `None` removes it.
    pub fn set_metadata(self, type_name: &str, name: &str, value: Option<String>) -> Result<Self> {
        self.edited(type_name, |def| {
            def.metadata.remove(name);
            def.metadata
                .extend(value.map(|value| (name.to_owned(), value)));
            Ok(())
        })
    }

    /// The same schema with another definition of one type.
    pub(crate) fn with_type(mut self, def: TypeDef) -> Result<Self> {
        self.types.insert(def.name.clone(), def);
        self.checked()
    }

    fn edited(
        self,
        type_name: &str,
        edit: impl FnOnce(&mut TypeDef) -> Result<()>,
    ) -> Result<Self> {
        let mut def = self.require(type_name)?.clone();
        edit(&mut def)?;
        self.with_type(def)
    }

    fn require_free(&self, name: &str) -> Result<()> {
        self.get(name).map_or(Ok(()), |_| Err(taken("type", name)))
    }

    /// It goes through the form of a file, which has all the checks.
    fn checked(self) -> Result<Self> {
        let replaced = self.replaced.clone();
        Ok(Self {
            replaced,
            ..super::SchemaFile::from(self).try_into()?
        })
    }
}

fn taken(what: &str, name: &str) -> Error {
    Error::new(
        ErrorCode::AlreadyExists,
        format!("{what} {} already exists", quoted(name)),
    )
    .with_hint("choose another name")
    .with(what, name)
}
