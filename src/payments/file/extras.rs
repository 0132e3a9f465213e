//! The columns beyond those that make a payment: each is either a condition, or named as
//! ignored.

use csv::StringRecord;

use super::{
    conditions::{Conditions, Kind},
    layout::Layout,
    names::Names,
};
use crate::{amounts::Assets, ledger::AssetCode};

struct Column {
    place: usize,
    heading: String,
    kind: Option<Kind>,
    /// Whether it has a cell that had no say.
    has_ignored_cell: bool,
}

/// The columns in order of place.
pub(super) struct Extras(Vec<Column>);

impl Extras {
    pub fn new(layout: &Layout) -> Self {
        let headings = layout.headings().enumerate();
        let extras = headings.filter(|(place, _)| layout.is_extra(*place));
        let column = |(place, heading): (usize, &str)| Column {
            place,
            heading: heading.into(),
            kind: Kind::of(heading),
            has_ignored_cell: false,
        };
        Self(extras.map(column).collect())
    }

    pub fn read(
        &mut self,
        cells: &StringRecord,
        assets: &Assets,
        asset: AssetCode,
        names: Names,
    ) -> Result<Conditions, String> {
        let mut conditions = Conditions::default();
        for column in &mut self.0 {
            let is_heeded = match (column.kind, cells.get(column.place)) {
                (_, None) => break,
                (_, Some("")) => continue,
                (None, Some(_)) => false,
                (Some(kind), Some(cell)) => conditions
                    .read(kind, cell, (assets, asset), names)
                    .map_err(|cause| format!("in the column {:.40?}, {cause}", column.heading))?,
            };
            column.has_ignored_cell |= !is_heeded;
        }
        Ok(conditions)
    }

    pub fn ignored(self) -> Vec<String> {
        let name = |column: Column| match column.heading.as_str() {
            "" if column.has_ignored_cell => Some(format!("column {}", column.place + 1)),
            "" => None,
            _ if column.kind.is_some() && !column.has_ignored_cell => None,
            _ => Some(column.heading),
        };
        self.0.into_iter().filter_map(name).collect()
    }
}
