#pragma once

#include "text/jinja/value.h"

// Reaching into values, by the rules of Jinja's immutable sandbox.
namespace krait::jinja {

// `subject.name` prefers an attribute to an item, and `subject[key]` an item to an attribute.
Value get_attribute(const Value& subject, const Value& name);
Value get_item(const Value& subject, const Value& key);

// A bound that is left out is None.
Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step);

// How many of first, first + step, ... come before `stop`.
int64_t count_steps(int64_t first, int64_t stop, int64_t step);

size_t length(const Value& subject);

// What a `for` loop over it would see.
List iterate(const Value& subject);

}  // namespace krait::jinja
