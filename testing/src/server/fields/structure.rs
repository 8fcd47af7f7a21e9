//! An object as the parts that managers can own apart: which it has, how two differ, and how they merge.

use super::set::FieldSet;
use crate::server::schema::{ANY, Schema};
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet, HashMap};

type Parts<'a> = BTreeMap<String, (&'a Schema, &'a Value)>;

/// How an object has changed.
#[derive(Default)]
pub(super) struct Comparison {
    /// What was added or modified.
    pub(super) changed: FieldSet,
    pub(super) removed: FieldSet,
}

impl Schema {
    fn is_granular(&self, value: &Value) -> bool {
        value.is_object() && !self.is_atomic_map()
            || value.is_array() && matches!(&*self.list_type, "set" | "map")
    }

    fn field_or_any(&self, name: &str) -> &Self {
        self.field(name).unwrap_or(&ANY)
    }

    /// A scalar or an atomic value has none.
    fn parts<'a>(&'a self, value: &'a Value) -> Parts<'a> {
        match value {
            Value::Object(fields) if self.is_granular(value) => fields
                .iter()
                .map(|(name, field)| (format!("f:{name}"), (self.field_or_any(name), field)))
                .collect(),
            Value::Array(elements) => {
                elements.iter().filter_map(|it| Some((self.step_to(it)?, (self.element(), it)))).collect()
            }
            _ => Parts::new(),
        }
    }

    /// Whether `step` leads to a field that is declared by name. Such a field is only a way to what it holds, whereas the
    /// key of a map or the element of a list is owned as such.
    fn declares(&self, step: &str) -> bool {
        step.strip_prefix("f:").is_some_and(|name| self.property(name).is_some())
    }

    /// What a manager owns by applying `value`.
    pub(super) fn applied_fields(&self, value: &Value) -> FieldSet {
        let mut set = FieldSet::default();
        set.is_member = !self.is_granular(value) || value.as_object().is_some_and(Map::is_empty);
        for (step, (schema, part)) in self.parts(value) {
            let mut child = schema.applied_fields(part);
            child.is_member |= !self.declares(&step);
            set.set_child(&step, child);
        }
        set
    }

    pub(super) fn compare(&self, old: Option<&Value>, new: Option<&Value>) -> Comparison {
        let mut comparison = Comparison::default();
        if old == new {
            return comparison;
        }
        let [old_parts, new_parts] = [old, new].map(|side| side.map(|it| self.parts(it)).unwrap_or_default());
        let steps =
            BTreeMap::from_iter(old_parts.iter().chain(&new_parts).map(|(step, (schema, _))| (step, schema)));
        let is_a_leaf = |side: &Value| !self.is_granular(side) && !side.is_null() || steps.is_empty();
        comparison.removed.is_member = new.is_none();
        comparison.changed.is_member = new.is_some_and(|new| old.is_none_or(is_a_leaf) || is_a_leaf(new));
        for (step, schema) in steps {
            let [old, new] = [&old_parts, &new_parts].map(|parts| parts.get(step).map(|(_, part)| *part));
            let Comparison { changed, removed } = schema.compare(old, new);
            comparison.changed.set_child(step, changed);
            comparison.removed.set_child(step, removed);
        }
        comparison
    }

    pub(super) fn merge(&self, live: &mut Value, applied: &Value) {
        let is_granular = self.is_granular(live);
        match (live, applied) {
            (Value::Object(live), Value::Object(applied)) if is_granular => {
                for (name, field) in applied {
                    self.field_or_any(name).merge(live.entry(name).or_insert(Value::Null), field);
                }
            }
            (Value::Array(live), Value::Array(applied)) if is_granular => {
                *live = self.merge_lists(live, applied)
            }
            (live, Value::Null) if !self.parts(live).is_empty() => {}
            (live, applied) => live.clone_from(applied),
        }
    }

    /// The applied elements come in their order. The others stay behind the live element that they followed, where that
    /// order allows it.
    fn merge_lists(&self, live: &[Value], applied: &[Value]) -> Vec<Value> {
        let [live, applied] =
            [live, applied].map(|list| Vec::from_iter(list.iter().map(|it| (self.step_to(it), it))));
        let (live_by_step, applied_steps): (HashMap<_, _>, BTreeSet<_>) = (
            live.iter().map(|(step, it)| (step, *it)).collect(),
            applied.iter().map(|(step, _)| step).collect(),
        );
        let mut shared =
            applied.iter().map(|(step, _)| step).filter(|step| live_by_step.contains_key(step)).peekable();
        let (mut merged, mut rest) = (Vec::new(), live.iter().peekable());
        let unless_applied =
            |(step, it): &(Option<String>, &Value)| (!applied_steps.contains(step)).then(|| (*it).clone());
        for (step, element) in &applied {
            while let Some(passed) = rest.next_if(|(step, _)| Some(&step) != shared.peek()) {
                merged.extend(unless_applied(passed));
            }
            if shared.next_if_eq(&step).is_some() {
                rest.next();
            }
            let earlier = live_by_step.get(step).map(|it| (*it).clone()).unwrap_or_default();
            self.element().merge(merged.push_mut(earlier), element);
        }
        merged.extend(rest.filter_map(unless_applied));
        merged
    }

    /// Removes what a manager has applied `before`, unless anybody has it among the `owned` now. As on a real server, a
    /// map or a list that this empties becomes null.
    pub(super) fn prune(&self, value: &mut Value, before: &FieldSet, owned: Option<&FieldSet>) {
        let keeps = |step: &str, schema: &Schema, part: &mut Value| {
            let Some(before) = before.child(step) else { return true };
            let (owned, is_declared) = (owned.and_then(|it| it.child(step)), self.declares(step));
            let holds = |set: &FieldSet| set.is_member || is_declared;
            schema.prune(part, before, owned);
            !holds(before) || owned.is_some_and(holds)
        };
        let (is_granular, had_parts) = (self.is_granular(value), !self.parts(value).is_empty());
        match value {
            Value::Object(fields) if is_granular => {
                fields.retain(|name, field| keeps(&format!("f:{name}"), self.field_or_any(name), field));
            }
            Value::Array(elements) => elements.retain_mut(|element| {
                self.step_to(element).is_none_or(|step| keeps(&step, self.element(), element))
            }),
            _ => {}
        }
        if had_parts && self.parts(value).is_empty() {
            *value = Value::Null;
        }
    }
}
